// Runs stages on the CPU: over threads, in tiles, and several in one pass through memory.

// While it lives, this thread may treat subnormal numbers as zero, which are slow on many cores.
template <bool flush>
struct FloatMode {
#ifdef __SSE__
  const unsigned saved = flush ? __builtin_ia32_stmxcsr() : 0;
  OM_INLINE FloatMode() { if (flush) __builtin_ia32_ldmxcsr(saved | 0x8040); }
  OM_INLINE ~FloatMode() { if (flush) __builtin_ia32_ldmxcsr(saved); }
#else
  OM_INLINE FloatMode() {}
#endif
};

// Stores that bypass the caches are not ordered like others.
OM_INLINE void finish_stores() {
#ifdef __AVX__
  __builtin_ia32_sfence();
#endif
}

// Reports a failure, unless there has been one already.
OM_COLD inline void fail(i64* record, i64 code, i64 first = 0, i64 second = 0) {
  i64 none = 0;
  if (!__atomic_compare_exchange_n(record, &none, code, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    return;
  }
  record[1] = first;
  record[2] = second;
}

template <class T>
OM_INLINE void swap(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}

// How a run is divided. It changes the speed and no result.
template <int D>
struct Tiling {
  Index threads;
  Index grain;  // the least work worth giving to a thread
  Index steps, depth;  // calls and stages that share a pass
  Index align;  // rows are cut at multiples of this
  Index bypass;  // whether a pass of one stage writes past the caches
  Index uncut;  // a bit for each axis that a pass of several stages does not cut
  Index tile[D];
};

// Cells that another process is sending. The first pass starts with what does not depend on them.
template <int D>
struct Delivery {
  bool (*receive)(Index wait);  // tells whether they have come; null if none are due
  Index stages;  // in the whole run, after which only the cells that were present matter; or 0
  Range present[D];  // the cells that are not among them
};

// One axis of a pass, in which each stage reads at most `skew` cells from where it writes.
//
// The axis is cut into chunks. In each, a trapezoid shrinks by `skew` with every stage, so it needs
// nothing from its neighbours. The triangles over the cuts follow once all trapezoids are done.
struct Slicing {
  Range cells;
  Range inner;  // what the chunks cover; the rest belongs to the triangle over the ends
  Range wanted;  // after the last stage
  Index radius, skew, tile, chunks, align;
  bool ring;  // its two ends meet, and count as a cut

  Index cut(Index k) const {
    return k == chunks ? inner.hi : inner.lo + (inner.size() * k / chunks & -align);
  }
  Index pieces() const { return skew == 0 && !ring ? chunks : 2 * chunks - !ring; }
  bool is_triangle(Index piece) const { return piece >= chunks; }

  // The cells of a piece at one stage. A triangle over the ends starts below zero.
  Range at(Index piece, Index stage) const {
    const Index lean = skew * stage;
    if (ring && piece == chunks) return {inner.hi - cells.hi - lean, inner.lo + lean};
    if (is_triangle(piece)) {
      const Index middle = cut(piece - chunks + !ring);
      return {middle - lean, middle + lean};
    }
    return {cut(piece) + (ring || piece > 0 ? lean : 0),
            cut(piece + 1) - (ring || piece + 1 < chunks ? lean : 0)};
  }
};

// Kernels submit stages, which wait until a pass is full or a result is needed. A tile then goes
// through all of them while it is in the cache, leaning back by `skew` with each, so that what it
// reads is complete and what it overwrites is no longer needed.
template <int D, Index deepest, Index most_tasks, class State, class Worker>
class Pipeline {
 public:
  using Box = Range[D];

  struct Stage {
    void (*run)(const State&, const Box&, Worker&);
    Box domain;
    Index radius[D];
    Index cost;  // per cell
    unsigned undivided, uncut;  // a bit for each axis that threads must not share, or tiles cut
  };

  // No standard container is used, because their headers would double the time to compile.
  struct Workers {
    Worker* const first;
    const Index count;

    Worker* begin() const { return first; }
    Worker* end() const { return first + count; }
    ~Workers() { delete[] first; }
  };

  // Work on scalars, which gets the state of the moment when it was deferred, and the present one.
  using Task = void (*)(State& then, State& now, const Workers&);
  static constexpr u64 grid = 1;  // among the bits for what a task reads: any stage's result

  Tiling<D> tiling{};
  Delivery<D> delivery{};
  void (*lap)() = nullptr;  // a profiler's, for the end of each stage that runs alone
  const Workers workers;

  Pipeline(Index threads, Index column_bytes) : workers{new Worker[size_t(threads)](), threads} {
    const Index lines = (column_bytes + 63) / 64;
    columns_ = new Line[size_t(threads * lines)]();
    for (Index k = 0; k < threads; ++k) {
      workers.first[k].columns = reinterpret_cast<u8*>(columns_ + k * lines);
    }
  }
  Pipeline(const Pipeline&) = delete;
  ~Pipeline() { delete[] columns_; }

  OM_INLINE void submit(const Stage& stage, const State& state) {
    const bool fits = !(stage.uncut & ~tiling.uncut);
    if (!fits || (tiling.depth == 1 && !delivery.receive)) return run_alone(stage, state);
    jobs_[count_++] = {stage, state, depth_++};
    if (depth_ >= tiling.depth || count_ == deepest) finish();
  }

  // A stage that reads the grid at a few points. If it `rides`, it shares the next one's tiles.
  OM_INLINE void sample(const Stage& stage, const State& state, bool rides) {
    const AtEnd timed{lap};
    if (count_ + 1 == deepest || (count_ == 0 && delivery.receive)) finish();
    if (count_ == 0) return stage.run(state, stage.domain, *workers.first);
    jobs_[count_++] = {stage, state, rides ? depth_ : depth_++};
  }

  OM_INLINE void run_alone(const Stage& stage, const State& state) {
    const AtEnd timed{lap};
    finish();
    const Index amount = work(stage);
    if (amount == 0) return;
    if (amount < 2 * tiling.grain) {
      const FloatMode<State::flushes_subnormals> mode;
      return stage.run(state, stage.domain, *workers.first);
    }
    jobs_[count_++] = {stage, state, depth_++};
    pass(true);
  }

  // Runs a task once the pass has ended, unless nothing stands in its way.
  OM_INLINE void defer(Task task, State& state, u64 reads, u64 writes) {
    if (task_count_ == most_tasks) finish();
    if (count_ == 0 || !((reads & (written_ | grid)) | (writes & (read_ | written_)))) {
      return task(state, state, workers);
    }
    tasks_[task_count_++] = {task, state};
    live_ = &state;
    read_ |= reads;
    written_ |= writes;
  }

  OM_INLINE void await(u64 reads) {
    if (reads & written_) finish();
  }

  OM_INLINE void finish() {
    if (count_ > 0) pass(false);
    if (delivery.receive) receive();
  }

 private:
  struct Job {
    Stage stage;
    State state;  // the pointers and scalars of the moment when it was submitted
    Index level;  // how many times its tiles lean back
  };

  struct Deferred {
    Task task;
    State state;
  };

  struct AtEnd {
    void (*const call)();
    OM_INLINE ~AtEnd() { if (call) call(); }
  };

  struct alignas(64) Line {
    u8 bytes[64];
  };

  Line* columns_;
  Job jobs_[deepest];
  Index count_ = 0, depth_ = 0;  // jobs, and levels
  Deferred tasks_[most_tasks];
  Index task_count_ = 0;
  State* live_;
  u64 read_ = 0, written_ = 0;  // by those tasks
  unsigned uncut_;
  bool polling_;
  Index next_piece_[D + 1];  // for each phase
  Slicing axes_[D];
  int order_[D];  // the axes along which tiles follow each other, fastest first

  OM_INLINE static Index work(const Stage& stage) {
    Index amount = stage.cost;
    for (const Range& range : stage.domain) amount *= range.size() > 0 ? range.size() : 0;
    return amount;
  }

  OM_COLD void receive() {
    delivery.receive(true);
    delivery.receive = nullptr;
    polling_ = false;
  }

  OM_COLD void pass(bool is_alone) {
    Index amount = 0;
    uncut_ = 0;
    depth_ = jobs_[count_ - 1].level + 1;
    for (Index k = 0; k < count_; ++k) {
      amount += work(jobs_[k].stage);
      uncut_ |= is_alone ? jobs_[k].stage.undivided : jobs_[k].stage.uncut;
    }
    const int threads = int(maximum(Index(1), minimum(tiling.threads, amount / tiling.grain)));
    const bool long_pass = threads > 1 && amount / tiling.grain >= 256 * threads;
    if (!slice(threads, long_pass)) {
      receive();
      slice(threads, long_pass);
    }
    const bool overlaps = polling_ = delivery.receive;
    for (Index& next : next_piece_) next = threads;
    int phases = 1;
    for (const Slicing& axis : axes_) phases += axis.pieces() > axis.chunks;
    #pragma omp parallel num_threads(threads) if (threads > 1)
    for (int phase = 0; phase < phases; ++phase) {
      if (overlaps && phase == 1) {
        #pragma omp master
        receive();
        #pragma omp barrier
      }
      #pragma omp for schedule(static, 1)
      for (int thread = 0; thread < threads; ++thread) do_share(phase, thread);
    }
    for (Deferred* each = tasks_; each < tasks_ + task_count_; ++each) {
      each->task(each->state, *live_, workers);
    }
    count_ = depth_ = task_count_ = 0;
    read_ = written_ = 0;
  }

  // A phase has the pieces that are triangles along so many axes. Each goes to a free thread.
  OM_COLD void do_share(int phase, int thread) {
    const FloatMode<State::flushes_subnormals> mode;
    Worker& worker = workers.first[thread];
    worker.bypass = tiling.bypass;
    Index count = 1, dealt = 0, mine = thread;
    for (const Slicing& axis : axes_) count *= axis.pieces();
    for (Index number = 0; number < count; ++number) {
      Index piece[D], rest = number, triangles = 0;
      for (int a = 0; a < D; ++a) {
        piece[a] = rest % axes_[a].pieces();
        rest /= axes_[a].pieces();
        triangles += axes_[a].is_triangle(piece[a]);
      }
      if (triangles != phase || dealt++ != mine) continue;
      sweep(piece, worker);
      mine = __atomic_fetch_add(&next_piece_[phase], 1, __ATOMIC_RELAXED);
    }
    worker.bypass = false;
    finish_stores();
  }

  // Extra chunks let a fast core take work from a slow one, where their cuts cost little.
  // It fails if the pass should not start before the delivery.
  OM_COLD bool slice(Index threads, bool extra_chunks) {
    const Index depth = depth_;
    int fast = 0, slow = D;
    for (int a = 0; a < D; ++a) {
      Slicing& axis = axes_[a];
      Index& radius = axis.radius = 0;
      for (Index k = 0; k < count_; ++k) radius = maximum(radius, jobs_[k].stage.radius[a]);
      const bool is_uncut = uncut_ >> a & 1;
      order_[radius > 0 ? fast++ : --slow] = a;
      const Range all{0, jobs_[0].state.extent[a]};
      const bool waits = delivery.receive && !delivery.present[a].contains(all);
      axis.wanted = axis.inner = axis.cells = depth > 1 || waits ? all : jobs_[0].stage.domain[a];
      axis.align = a + 1 == D ? tiling.align : 1;
      axis.skew = depth > 1 ? -(-radius & -axis.align) : 0;
      axis.tile = tiling.tile[a];
      if (waits) {
        const Range clear = delivery.present[a].grown(radius, -radius);
        axis.inner = {-(-clear.lo & -axis.align), clear.hi & -axis.align};
        const bool breaks_rows = a + 1 == D && axis.tile >= all.hi;  // worse than waiting
        if (is_uncut || breaks_rows || axis.inner.size() <= 2 * depth * axis.skew) return false;
        const Range needed = delivery.present[a].grown((1 - depth) * radius, (depth - 1) * radius);
        const bool wraps = State::cyclic[a] && !all.contains(needed);
        if (count_ == delivery.stages && !wraps) axis.wanted = delivery.present[a];
      }

      // A chunk must hold the triangles at both its ends, and be a fair share.
      const Index n = axis.inner.size(), most = n / maximum(Index(1), 2 * depth * axis.skew);
      const bool is_shared = State::threaded[a] && !is_uncut;
      axis.chunks = is_shared ? maximum(Index(1), minimum(threads, most)) : 1;
      while (threads % axis.chunks || (n % axis.chunks && n < 8 * axis.chunks && a + 1 < D)) {
        --axis.chunks;
      }
      threads /= axis.chunks;
      if (extra_chunks && axis.chunks > 1) {
        const Index least = maximum(Index(1), 24 * depth * maximum(radius, axis.skew)) * axis.align;
        axis.chunks *= maximum(Index(1), minimum(Index(8), n / (least * axis.chunks)));
        extra_chunks = false;
      }
      const bool whole = axis.tile >= jobs_[0].state.extent[a] || most == 0 || is_uncut;
      if (axis.chunks == 1 && whole && !waits) {
        axis.skew = 0;
        axis.tile = maximum(n, Index(1));
      }
      if (depth == 1 && a + 1 < D) {  // no thin tile is left over, which would be mostly overlap
        const Index chunk = maximum(n - 1, Index(0)) / axis.chunks + 1;
        axis.tile = (chunk - 1) / ((chunk - 1) / axis.tile + 1) + 1;
      }
      axis.ring = waits || (State::cyclic[a] && axis.skew > 0);
    }
    return true;
  }

  OM_COLD void sweep(const Index (&piece)[D], Worker& worker) {
    const Index last = depth_ - 1;
    Index corner[D], start[D], stop[D];
    for (int a = 0; a < D; ++a) {
      corner[a] = start[a] = axes_[a].at(piece[a], 0).lo;
      stop[a] = axes_[a].at(piece[a], last).hi + last * axes_[a].skew;
    }
    for (int turned = 0; turned < D;) {
      for (const Job* job = jobs_; job < jobs_ + count_; ++job) {
        Box box;
        for (int a = 0; a < D; ++a) {
          const Index lo = corner[a] - job->level * axes_[a].skew;
          box[a] = axes_[a].at(piece[a], job->level) & Range{lo, lo + axes_[a].tile};
        }
        run(*job, box, 0, worker);
      }
      // Most MPIs move a message only while they are being called.
      if (&worker == workers.first && polling_) polling_ = !delivery.receive(false);
      for (turned = 0; turned < D; ++turned) {
        const int a = order_[turned];
        if ((corner[a] += axes_[a].tile) < stop[a]) break;
        corner[a] = start[a];
      }
    }
  }

  // Runs a job on what lies in its domain. From axis `a` on, cells below zero may have to wrap.
  OM_COLD void run(const Job& job, Box& box, int a, Worker& worker) const {
    if (a == D) return job.stage.run(job.state, box, worker);
    const Range cells = box[a];
    const Index n = axes_[a].cells.hi, reach = (depth_ - 1 - job.level) * axes_[a].radius;
    const Range domain = job.stage.domain[a] & axes_[a].wanted.grown(-reach, reach);
    box[a] = uncut_ >> a & 1 ? job.stage.domain[a] : cells & domain;
    if (box[a].size() > 0) run(job, box, a + 1, worker);
    box[a] = cells.grown(n, n) & domain;
    if (axes_[a].ring && box[a].size() > 0) run(job, box, a + 1, worker);
    box[a] = cells;
  }
};
