// Solves a symmetric star system with hypre's conjugate gradients, preconditioned by PFMG.
//
// hypre FOLDER RELAX SKIP N0 N1 [N2] reads the diagonal, the lower weights and the right-hand side
// from FOLDER/system. It writes FOLDER/solution, and prints the seconds and the iterations.
#include <HYPRE_struct_ls.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int opened(const char* folder, const char* name, int flags) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return open(path, flags, 0600);
}

static void transfer(int file, double* data, size_t count, size_t first, int writes) {
  for (size_t done = 0, bytes = count * sizeof *data; done < bytes;) {
    const off_t at = first * sizeof *data + done;
    char* const rest = (char*)data + done;
    const ssize_t n = writes ? pwrite(file, rest, bytes - done, at) : pread(file, rest, bytes - done, at);
    if (n <= 0) MPI_Abort(MPI_COMM_WORLD, 1);
    done += n;
  }
}

int main(int argc, char** argv) {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  MPI_Init(&argc, &argv);
  HYPRE_Init();
  const MPI_Comm world = MPI_COMM_WORLD;
  int rank, ranks, ndim = argc - 4, lower[3] = {0}, upper[3] = {0};
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &ranks);

  // hypre's first axis is the fastest. The ranks share the slowest.
  size_t plane = 1;
  for (int a = 0; a < ndim; ++a) upper[a] = atoi(argv[argc - 1 - a]) - 1;
  for (int a = 0; a < ndim - 1; ++a) plane *= upper[a] + 1;
  const size_t planes = upper[ndim - 1] + 1;
  lower[ndim - 1] = planes * rank / ranks;
  upper[ndim - 1] = planes * (rank + 1) / ranks - 1;
  const size_t first = plane * lower[ndim - 1], cells = plane * (upper[ndim - 1] + 1) - first;

  double* const data = malloc((ndim + 3) * cells * sizeof *data);
  double *const rhs = data + (ndim + 1) * cells, *const solution = rhs + cells;
  const int system = opened(argv[1], "system", O_RDONLY);
  for (int k = 0; k < ndim + 2; ++k) transfer(system, data + k * cells, cells, k * plane * planes + first, 0);

  // Orthotope's pages are mapped when it is built. These are too, and malloc keeps them.
  const size_t bytes = 40 * cells * sizeof *data;
  volatile char* const room = malloc(bytes);
  for (size_t k = 0; k < bytes; k += 4096) room[k] = 0;
  free((void*)room);

  HYPRE_StructGrid grid;
  HYPRE_StructStencil stencil;
  HYPRE_StructMatrix matrix;
  HYPRE_StructVector b, x;
  HYPRE_StructSolver cg, pfmg;
  HYPRE_StructGridCreate(world, ndim, &grid);
  HYPRE_StructGridSetExtents(grid, lower, upper);
  HYPRE_StructGridAssemble(grid);
  HYPRE_StructStencilCreate(ndim, ndim + 1, &stencil);
  for (int k = 0; k <= ndim; ++k) {
    int offset[3] = {0};
    if (k > 0) offset[ndim - k] = -1;
    HYPRE_StructStencilSetElement(stencil, k, offset);
  }
  HYPRE_StructMatrixCreate(world, grid, stencil, &matrix);
  HYPRE_StructMatrixSetSymmetric(matrix, 1);
  HYPRE_StructMatrixInitialize(matrix);
  for (int k = 0; k <= ndim; ++k) HYPRE_StructMatrixSetBoxValues(matrix, lower, upper, 1, &k, data + k * cells);
  HYPRE_StructMatrixAssemble(matrix);
  HYPRE_StructVectorCreate(world, grid, &b);
  HYPRE_StructVectorCreate(world, grid, &x);
  HYPRE_StructVectorInitialize(b);
  HYPRE_StructVectorInitialize(x);
  HYPRE_StructVectorSetBoxValues(b, lower, upper, rhs);
  HYPRE_StructVectorAssemble(b);
  HYPRE_StructVectorAssemble(x);

  MPI_Barrier(world);
  const double start = MPI_Wtime();
  HYPRE_StructPFMGCreate(world, &pfmg);
  HYPRE_StructPFMGSetMaxIter(pfmg, 1);
  HYPRE_StructPFMGSetTol(pfmg, 0);
  HYPRE_StructPFMGSetZeroGuess(pfmg);
  HYPRE_StructPFMGSetRelaxType(pfmg, atoi(argv[2]));  // red-black brings the non-Galerkin matrices
  HYPRE_StructPFMGSetSkipRelax(pfmg, atoi(argv[3]));
  HYPRE_StructPCGCreate(world, &cg);
  HYPRE_StructPCGSetTol(cg, 1e-8);
  HYPRE_StructPCGSetTwoNorm(cg, 1);
  HYPRE_StructPCGSetMaxIter(cg, 500);
  HYPRE_StructPCGSetPrecond(cg, HYPRE_StructPFMGSolve, HYPRE_StructPFMGSetup, pfmg);
  HYPRE_StructPCGSetup(cg, matrix, b, x);
  HYPRE_StructPCGSolve(cg, matrix, b, x);
  const double seconds = MPI_Wtime() - start;

  int iterations;
  HYPRE_StructPCGGetNumIterations(cg, &iterations);
  HYPRE_StructVectorGetBoxValues(x, lower, upper, solution);
  transfer(opened(argv[1], "solution", O_WRONLY | O_CREAT), solution, cells, first, 1);
  if (rank == 0) printf("%g %d\n", seconds, iterations);
  HYPRE_Finalize();
  MPI_Finalize();
}
