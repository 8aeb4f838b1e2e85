// Uses the class of `ripple` in helpers/exports.py. Its argument names one of the scenes below.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "Ripple.hpp"
#ifdef ON_SHIM
#include <cuda_runtime.h>
#endif

#define CHECK(...) \
  if (!(__VA_ARGS__)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__), std::exit(1)

#define THROWS(Error, ...)        \
  try {                           \
    __VA_ARGS__;                  \
    CHECK(!"it throws " #Error);  \
  } catch (const Error& error) {  \
    CHECK(*error.what());         \
  }

using std::as_const;

Ripple started(int n0 = 6, int n1 = 8) {
  Ripple m(n0, n1);
  for (int i = 0; i < n0; ++i) {
    for (int j = 0; j < n1; ++j) m.u(i, j) = m.phi(i, j) = (7 * i + j * j) % 11;
  }
  return m;
}

void initial_state() {
  const Ripple m;
  CHECK(m.om_size_0() == 6 && m.om_size_1() == 8 && m.om_size() == 48);
  CHECK(m.om_memory_size_0() == 7 && m.om_memory_size() == 56);
  CHECK(m.u() == std::vector<double>(56) && m.wet() == std::vector<std::uint8_t>(8));
  CHECK(m.count() == 0 && m.limit() == -3 && !m.done() && std::isinf(m.top()) && m.top() < 0);
  static_assert(std::is_same_v<decltype(m.u(0, 0)), const double&>);
  static_assert(std::is_same_v<decltype(m.done()), const bool&>);
}

void copies() {
  Ripple a = started(), expected = started();
  a.step(3);
  Ripple b = a, c(3, 4);
  c = a;
  a.step(2);
  expected.step(3);
  CHECK(b.u() == expected.u() && c.u() == expected.u() && b.count() == 3 && c.om_size() == 48);
  b.step(2);
  c.step(2);
  expected.step(2);
  CHECK(a.u() == expected.u() && b.u() == a.u() && c.u() == a.u());
  a = as_const(a);
  CHECK(a.u() == expected.u());
}

void moves() {
  static_assert(std::is_nothrow_move_constructible_v<Ripple>);
  static_assert(std::is_nothrow_move_assignable_v<Ripple>);
  Ripple a = started(), expected = started();
  a.step();
  Ripple b = std::move(a);
  THROWS(std::invalid_argument, a.step());
  b.step();
  a = std::move(b);
  a.step();
  expected.step(3);
  CHECK(a.u() == expected.u() && a.count() == 3);
}

void views() {
  Ripple m = started();
  m.step();
  const auto u = m.om_view_u();
  CHECK(u.shape[0] == 6 && u.shape[1] == 8 && u.strides[0] == 8 && u.strides[1] == 1);
  CHECK(u.data == &m.u(0, 0) && &m.u(-1, 0) == m.u().data() && u.data + 19 == &m.u(2, 3));
  const auto q = as_const(m).om_view_q();
  CHECK(q.shape[0] == 2 && q.shape[1] == 6 && q.strides[0] == 1 && q.strides[1] == 16);
  CHECK(q.strides[2] == 2 && q.data + 1 + 2 * 19 == &m.q(1, 2, 3));
  const auto t = m.om_view_tracers();
  CHECK(t.shape[0] == 9 && t.shape[1] == 6 && t.shape[2] == 8 && t.data == &m.tracers()[1]);
  CHECK(t.strides[0] == 56 && t.strides[1] == 1 && t.strides[2] == 7);
  CHECK(m.om_view_wet().shape[0] == 8 && m.om_view_wet().data + 5 == &m.wet(5));
  u.data[19] = 1000;
  m.measure();
  CHECK(m.top() == 1000 && m.q(0, 2, 3) == 1000 && m.q(1, 2, 3) == -1000);
  CHECK(m.wet(2) == 1 && m.wet(3) == 0);
}

void bad_arguments() {
  THROWS(std::invalid_argument, Ripple(0, 8));
  THROWS(std::invalid_argument, Ripple(6, -1));
  THROWS(std::invalid_argument, Ripple(6, 3));  // om.at reads level -4
  THROWS(std::invalid_argument, Ripple(INT64_MIN, 8));
  THROWS(std::length_error, Ripple(INT64_MAX, 8));
  THROWS(std::length_error, Ripple(INT32_MAX, 8));
  THROWS(std::length_error, Ripple(1 << 30, 1 << 30));
  Ripple m(1, 4);
  THROWS(std::invalid_argument, m.step(-1));
  THROWS(std::invalid_argument, m.step(1, Ripple::om_until(1)));
#ifdef ON_SHIM
  THROWS(std::length_error, Ripple(32, 8));  // with its margin, a column is longer than a block
  shim::largest_allocation = 600;  // enough for u, and not for q
  THROWS(std::bad_alloc, Ripple(7, 8));
#elif !defined(ON_GPU)
  THROWS(std::invalid_argument, m.om_set_threads(-1));
#endif
  m.step(0);
  CHECK(m.count() == 0);
}

void resized_vector() {
  Ripple m = started(), expected = started();
  const std::vector<double> saved = m.u();
  for (const int size : {0, 55, 57}) {
    m.u().resize(size);
    THROWS(std::invalid_argument, m.step());
  }
  m.u() = std::vector<double>(saved);  // in other memory
  m.step(3);
  expected.step(3);
  CHECK(m.u() == expected.u() && m.count() == 3);
}

void until() {
  for (const int limit : {1, 2, 32, 37}) {
    Ripple m = started(), expected = started();
    m.limit() = limit;
    CHECK(m.step(100, Ripple::om_until::done) == limit);
    for (int k = 0; k < limit; ++k) expected.step();
    CHECK(m.u() == expected.u() && m.count() == limit && m.done());
    m.limit() = 1000;
    CHECK(m.step(3, Ripple::om_until::done) == 3 && m.step(0, Ripple::om_until::done) == 0);
    expected.step(3);
    CHECK(m.u() == expected.u() && !m.done());
  }
}

void tables() {
  Ripple m(2, 4);
  const auto traces = m.om_view_traces();
  CHECK(traces.shape[0] == 3 && traces.shape[1] == 2 && traces.strides[0] == 2);
  CHECK(traces.data + 5 == &m.traces(2, 1) && traces.data == m.traces().data());
  CHECK(as_const(m).points() == std::vector<std::int32_t>(4));
}

void loops() {
  Ripple m = started(1, 4);
  m.limit() = 45;
  m.shots();
  CHECK(m.count() == 40 && !m.done());
  CHECK(m.shots(9, Ripple::om_until::done) == 1 && m.count() == 45);
  m.limit() = 53;
  CHECK(m.steps(9, Ripple::om_until::done) == 3 && m.count() == 54);
}

// The caller's memory, where the kernels run, with the numbers of a vector.
template <class T>
struct Mine {
  T* data;
  std::size_t size;

  explicit Mine(const std::vector<T>& from) : size(from.size()) {
#ifdef ON_SHIM
    cudaMalloc(reinterpret_cast<void**>(&data), size * sizeof(T));
#else
    data = static_cast<T*>(std::malloc(size * sizeof(T)));
#endif
    std::copy(from.begin(), from.end(), data);
  }
#ifdef ON_SHIM
  ~Mine() { cudaFree(data); }
#else
  ~Mine() { std::free(data); }
#endif
  bool operator==(const std::vector<T>& other) const {
#ifdef ON_SHIM
    cudaStreamSynchronize(nullptr);
#endif
    return std::equal(data, data + size, other.begin(), other.end());
  }
};

// Kernels pass pointers among u, old and a spare. Either or both may be bound.
void bound_arrays() {
  for (const int chosen : {1, 2, 3}) {
    Ripple m = started(), expected = started();
    Mine u(m.u()), old(m.old()), traces(m.traces());
    if (chosen & 1) m.om_bind_u(u.data, {7, 8});
    if (chosen & 2) m.om_bind_old(old.data, {7, 8});
    m.om_bind_traces(traces.data, {3, 2});
    for (const int steps : {1, 2, 3}) {
      (chosen & 1 ? u.data[9] : m.u(0, 1)) = expected.u(0, 1) = steps;
      for (Ripple* each : {&m, &expected}) each->shoot(), each->leap(steps), each->step(steps);
      CHECK(chosen & 1 ? u == expected.u() : m.u() == expected.u());
      CHECK(chosen & 2 ? old == expected.old() : m.old() == expected.old());
      CHECK(traces == expected.traces());
    }
  }
}

void bound_copies() {
  Ripple m, expected = started();
  const std::vector<double> start = expected.u();
  Mine u(start), q(m.q());
  m.om_bind_u(u.data, {7, 8});
  m.om_bind_q(q.data, {2, 7, 8});
  THROWS(std::invalid_argument, m.u());
#ifdef ON_SHIM
  THROWS(std::invalid_argument, as_const(m).u(0, 0));
  CHECK(m.om_device_u().data == u.data + 8);
#elif !defined(ON_GPU)
  CHECK(&m.u(0, 0) == u.data + 8 && as_const(m).om_view_u().data == u.data + 8);
#endif
  Ripple copy = m, moved = std::move(m);
  for (Ripple* each : {&copy, &expected}) each->measure(), each->step();
  CHECK(copy.u() == expected.u() && u == start);
  moved.measure();
  CHECK(q == expected.q() && u == start);
  moved = Ripple(moved);  // which ends the binding
  moved.step();
  CHECK(moved.u() == expected.u() && u == start);
}

void unfit_memory() {
  Ripple m = started(), expected = started();
  Mine room(std::vector<double>(114));
  m.om_bind_old(room.data + 2, {7, 8});
  m.om_bind_old(room.data, {7, 8});
  double* const vacant = room.data + 56;
  THROWS(std::invalid_argument, m.om_bind_u(nullptr, {7, 8}));
  THROWS(std::invalid_argument, m.om_bind_u(vacant, {6, 8}));
  THROWS(std::invalid_argument, m.om_bind_u(vacant, {8, 7}));
  THROWS(std::invalid_argument, m.om_bind_u(vacant - 2, {7, 8}));
  THROWS(std::invalid_argument, m.om_bind_u((double*)((char*)vacant + 4), {7, 8}));
  THROWS(std::invalid_argument, m.om_bind_u(m.u().data(), {7, 8}));
#ifdef ON_SHIM
  THROWS(std::invalid_argument, m.om_bind_u(vacant + 1, {7, 8}));
  THROWS(std::invalid_argument, m.om_bind_u(m.om_device_q().data - 8, {7, 8}));
#else
  THROWS(std::invalid_argument, m.om_bind_u(m.q().data(), {7, 8}));
#endif
  CHECK(m.u() == expected.u());
  m.om_bind_u(vacant, {7, 8});
}

void bound_column_major() {
  std::vector<float> before(9 * 8 * 7), after = before;
  for (int k = 0; k < 9 * 8 * 7; ++k) {
    const bool is_last_column = k / 7 % 8 == 7;  // which is mirrored
    before[k] = k;
    after[k] = 2 * (is_last_column ? k : k + 7);
  }
  Ripple m;
  Mine mine(before);
  THROWS(std::invalid_argument, m.om_bind_tracers(mine.data, {9, 8, 7}));
  m.om_bind_tracers(mine.data, {9, 7, 8});
#ifdef ON_SHIM
  CHECK(m.om_device_tracers().data == mine.data + 1 && m.om_device_tracers().strides[2] == 7);
#elif !defined(ON_GPU)
  CHECK(&m.tracers(1, 2, 3) == mine.data + 56 + 3 * 7 + 3);
#endif
  m.carry();
  CHECK(mine == after);
}

void no_view() {
  Ripple m(1, 5);
  THROWS(std::invalid_argument, m.om_view_phi());
  THROWS(std::invalid_argument, as_const(m).om_view_phi());
#if defined(ON_SHIM) || defined(ON_GPU)
  THROWS(std::invalid_argument, m.om_device_phi());
#endif
  double dense[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  m.om_set_phi(dense, {2, 5});
  CHECK(m.phi() == std::vector<double>{1, 3, 5, 2, 4, 0, 6, 8, 10, 7, 9, 0} && m.phi(0, 3) == 9);
  THROWS(std::invalid_argument, m.om_get_phi(dense, {2, 6}));
  THROWS(std::invalid_argument, m.om_set_phi(nullptr, {2, 5}));
  THROWS(std::invalid_argument, m.om_set_phi(m.phi().data() + 2, {2, 5}));
  m.phi().pop_back();
  THROWS(std::invalid_argument, m.om_get_phi(dense, {2, 5}));
}

void bound_with_no_view() {
  Ripple m(2, 5), expected = started(2, 5);
  Mine mine(expected.phi());
  THROWS(std::invalid_argument, m.om_bind_phi(mine.data, {3, 5}));
  m.om_bind_phi(mine.data, {3, 6});
  m.sweep(), expected.sweep();
  CHECK(mine == expected.phi() && Ripple(m).phi() == expected.phi());
}

// Prints the state after the experiment and so many steps, for NumPy to check.
void print(int n0, int n1, int steps) {
  Ripple m = started(n0, n1);
  for (int k = 0; k < 9 * n0 * n1; ++k) {
    const int c = k / n1 / n0, i = k / n1 % n0, j = k % n1;
    m.tracers(c, i, j) = 100 * c + i + j * j;
  }
  m.points() = {0, 3, n0 - 1, n1 - 2};
  m.limit() = 4;
  m.experiment();
  m.step(steps);
  const auto show = [](const auto& all) { for (double each : all) std::printf("%a\n", each); };
  std::vector<double> phi(m.om_memory_size());
  as_const(m).om_get_phi(phi.data(), {n0 + 1, n1});
  show(m.u()), show(m.old()), show(m.traces()), show(phi), show(m.tracers());
}

#ifdef ON_SHIM
// Whether there were so many copies since it was last asked.
bool moved(int uploads, int downloads) {
  const auto counts = std::exchange(shim::counts, {});
  return counts.uploads == uploads && counts.downloads == downloads;
}

void traffic() {
  Ripple m = started();
  CHECK(moved(0, 0));
  m.step();
  CHECK(moved(3, 0));  // u, phi and the scalars
  m.step(5);
  m.om_wait();
  as_const(m).q();  // which step does not write
  CHECK(moved(0, 0));
  CHECK(as_const(m).u(0, 0) == as_const(m).u()[8] && moved(0, 1));
  m.step();
  CHECK(moved(0, 0));
  CHECK(as_const(m).count() == 7 && moved(0, 1));
  m.u(0, 0) = 1;
  m.u(0, 1) = 2;
  CHECK(moved(0, 1));
  const auto there = as_const(m).om_device_u();
  CHECK(shim::on_device(there.data, 8) && there.data[1] == 2 && m.u(0, 1) == 2 && moved(1, 0));
  m.om_device_u().data[1] = 5;
  CHECK(as_const(m).u(0, 1) == 5 && moved(1, 1));
}

void passes_and_graphs() {
  Ripple m = started();
  m.step();
  const int single = std::exchange(shim::counts, {}).launches;
  m.step(2);
  CHECK(std::exchange(shim::counts, {}).launches == single);
  m.step(32);
  CHECK(std::exchange(shim::counts, {}).replays == 1);
  m.step(64);
  CHECK(shim::counts.replays == 2 && shim::counts.launches == 0);
}

void streams() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  Ripple m = started(), expected = started();
  m.step();
  m.om_set_stream(stream);
  m.step(40);
  CHECK(!stream->waiting.work.empty() && shim::streams[nullptr]->waiting.work.empty());

  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  m.step(40);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphLaunch(graph, stream);
  expected.step(81);
  CHECK(m.u() == expected.u());
}
#endif

int main(int count, char** words) {
#define SCENE(name) {#name, name}
  const std::map<std::string, void (*)()> scenes = {
      SCENE(initial_state), SCENE(copies),         SCENE(moves), SCENE(views),
      SCENE(bad_arguments), SCENE(resized_vector), SCENE(until), SCENE(tables), SCENE(loops),
      SCENE(bound_arrays),  SCENE(bound_copies),   SCENE(unfit_memory),
      SCENE(no_view),       SCENE(bound_with_no_view), SCENE(bound_column_major),
#ifdef ON_SHIM
      SCENE(traffic),       SCENE(passes_and_graphs), SCENE(streams),
#endif
  };
  if (count == 2) scenes.at(words[1])();
  else print(std::atoi(words[1]), std::atoi(words[2]), std::atoi(words[3]));
#ifdef ON_SHIM
  CHECK(shim::allocations.empty());
#endif
}
