// Checks the error codes, and prints what test_bindings.py compares with NumPy.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "Plate.h"
#include "Plate_run.h"

#define CHECK(condition) (condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), exit(1))
#define OK(call) CHECK((call) == om_Plate_OK)

static double mine[10][5];

static void refusals(om_Plate_handle* plate) {
  om_Plate_handle* other = plate;
  double* u;
  CHECK(om_Plate_create(&other, (int64_t[]){4, 0}) == om_Plate_BAD_SIZE && !other);
  CHECK(strstr(om_Plate_message(), "axis 1") && !*om_Platerun_message());
  CHECK(om_Plate_create(&other, (int64_t[]){INT64_MAX, 1}) == om_Plate_BAD_SIZE);
  CHECK(om_Plate_create(&other, (int64_t[]){1 << 30, 1 << 30}) == om_Plate_BAD_SIZE);
#ifdef __linux__
  CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){1ull << 32, 1ull << 32}));
  CHECK(om_Plate_create(&other, (int64_t[]){1 << 20, 1 << 20}) == om_Plate_OUT_OF_MEMORY);
#endif
  CHECK(om_Plate_create(NULL, NULL) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_copy(&other, NULL) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_run_step(NULL, 1) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_get_count(plate, NULL) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_view_u(plate, 0, NULL, NULL, NULL) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_view_u(plate, 2, &u, NULL, NULL) == om_Plate_BAD_ARGUMENT);
  CHECK(om_Plate_bind_u(plate, NULL, (int64_t[]){10, 5}) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_bind_u(plate, mine[0], NULL) == om_Plate_NULL_ARGUMENT);
  CHECK(om_Plate_bind_u(plate, mine[0], (int64_t[]){7, 5}) == om_Plate_BAD_ARGUMENT);
  CHECK(om_Plate_bind_log(plate, mine[1], (int64_t[]){3, 2}) == om_Plate_BAD_ARGUMENT);
  CHECK(strstr(om_Plate_message(), "overlaps"));
  CHECK(om_Plate_run_step(plate, -1) == om_Plate_BAD_ARGUMENT);
  CHECK(om_Plate_repeat_step(plate, 1, -1, NULL) == om_Plate_BAD_ARGUMENT);
  CHECK(om_Plate_use_threads(plate, -1) == om_Plate_BAD_ARGUMENT);
  om_Plate_destroy(NULL);
}

// The grid is 4 x 3 x 2, with one cell of margin before axis 0.
static void layouts(om_Platerun_handle* names) {
  double u[2][3][5] = {{{0}}}, tiled[2][3][2][5], sum, *refused;
  const double* pair;
  int64_t n[4], s[4];
  for (int k = 0; k < 24; ++k) {
    u[k / 12][k / 4 % 3][1 + k % 4] = k % 4 + k / 4 % 3 * 10 + k / 12 * 100;
  }
  for (int k = 0; k < 60; ++k) tiled[k / 30][k / 10 % 3][k / 5 % 2][k % 5] = 1000 * k;
  OK(om_Platerun_bind_u(names, u[0][0], (int64_t[]){5, 3, 2}));
  OK(om_Platerun_set_tiled(names, tiled[0][0][0], (int64_t[]){2, 5, 3, 2}));
  CHECK(om_Platerun_view_tiled(names, 0, &refused, n, s) == om_Platerun_BAD_ARGUMENT);
  CHECK(strstr(om_Platerun_message(), "tiles of 2, stride 2: copy it with get and set"));
  OK(om_Platerun_run_new_(names, 1) | om_Platerun_get_exponent(names, &sum));
  printf("%.17g ", sum);
  OK(om_Platerun_read_pair(names, 0, &pair, n, s));
  CHECK(n[0] == 2 && n[1] == 4 && n[2] == 3 && n[3] == 2);
  for (int k = 0; k < 48; ++k) {
    printf("%g ", pair[k / 24 * s[0] + k / 6 % 4 * s[1] + k / 2 % 3 * s[2] + k % 2 * s[3]]);
  }
  OK(om_Platerun_get_tiled(names, tiled[0][0][0], (int64_t[]){2, 5, 3, 2}));
  for (int k = 0; k < 48; ++k) printf("%g ", tiled[k / 24][k / 2 % 3][k % 2][1 + k / 6 % 4]);
}

int main(void) {
  om_Plate_handle *first, *plate;
  int64_t n[3], stride[3], lower[2], upper[2], made;
  double* u;
  const double* log;
  const float* q;
  const uint8_t *hot, *level;
  bool done;

  OK(om_Plate_create(&first, NULL));
  OK(om_Plate_sizes(first, n, lower, upper));
  CHECK(n[0] == 3 && n[1] == 8 && lower[0] == 1 && upper[0] == 2 && !lower[1] && !upper[1]);
  om_Plate_destroy(first);

  OK(om_Plate_create(&first, (int64_t[]){7, 5}));
  OK(om_Plate_use_threads(first, 2));
  OK(om_Plate_set_rate(first, 0.3));
  OK(om_Plate_view_u(first, 0, &u, n, stride));
  for (int i = 0; i < n[0]; ++i) {
    for (int j = 0; j < n[1]; ++j) u[i * stride[0] + j * stride[1]] = i * i + 3 * j;
  }
  OK(om_Plate_copy(&plate, first));
  CHECK(om_Plate_run_step(first, 9) == om_Plate_KERNEL_FAILED);
  CHECK(strstr(om_Plate_message(), "the index 3 lies outside the table 'log'"));
  om_Plate_destroy(first);
  OK(om_Plate_view_u(plate, om_Plate_WITH_MARGINS, &u, n, NULL));
  memcpy(mine, u, sizeof mine);
  OK(om_Plate_bind_u(plate, mine[0], n));
  refusals(plate);
  OK(om_Plate_run_step(plate, 1));
  OK(om_Plate_repeat_step(plate, 100, om_Plate_until_done, &made));
  OK(om_Plate_get_done(plate, &done));
  CHECK(done && made == 2);

  OK(om_Plate_read_q(plate, om_Plate_WITH_MARGINS, &q, n, NULL));
  for (int k = 0; k < n[0] * n[1] * n[2]; ++k) printf("%.17g ", q[k]);
  OK(om_Plate_read_hot(plate, om_Plate_WITH_MARGINS, &hot, n, NULL));
  for (int k = 0; k < n[0] * n[1]; ++k) printf("%d ", hot[k]);
  OK(om_Plate_read_level(plate, 0, &level, n, NULL));
  for (int k = 0; k < n[0]; ++k) printf("%d ", level[k]);
  OK(om_Plate_read_log(plate, om_Plate_WITH_MARGINS, &log, n, NULL));
  for (int k = 0; k < n[0] * n[1]; ++k) printf("%.17g ", log[k]);
  om_Plate_destroy(plate);
  for (int k = 0; k < 50; ++k) printf("%.17g ", mine[k / 5][k % 5]);

  om_Platerun_handle* names;
  OK(om_Platerun_create(&names, (int64_t[]){4, 3, 2}));
  OK(om_Platerun_set_T(names, 1) | om_Platerun_set_t(names, 10) | om_Platerun_set_rho(names, 100));
  OK(om_Platerun_set_int_(names, 1000) | om_Platerun_set_threads(names, 10000));
  layouts(names);
  om_Platerun_destroy(names);
}
