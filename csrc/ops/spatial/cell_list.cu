#include "ops/spatial/cell_list.h"

#include <algorithm>

#include "core/steps.h"
#include "core/warp.h"

namespace torch_ext::ops {
namespace {

// The candidates of up to 32 bins, one bin from each lane, dealt out again so that no lane idles.
class Dealer {
 public:
  __device__ explicit Dealer(const Candidates& own) : end_(sum_up_to_lane(own.count)) {
    before_all_ = own.first.plus(own.count - end_);
  }

  [[nodiscard]] __device__ int64_t total() const { return shuffle(end_, kLanes - 1); }

  [[nodiscard]] __device__ Candidate operator[](int64_t i) const {
    int owner = 0;
    TORCH_EXT_UNROLL
    for (int step = kLanes / 2; step > 0; step /= 2) {
      if (shuffle(end_, owner + step - 1) <= i) owner += step;
    }
    return shuffle(before_all_, owner).plus(i);
  }

 private:
  int64_t end_;
  Candidate before_all_;
};

// A lane keeps the place of one atom's next pair. The atoms that share a bin are served together:
// each lane loads one candidate, and compares it with all of them. False if it gave up.
template <bool Writes>
__device__ bool find_pairs(const CellList& list, const PairList& out, int32_t first_slot,
                           unsigned mates, const Home& home, int64_t& next) {
  const Lattice& lattice = list.lattice_of(home.graph);
  const int32_t stencil = lattice.stencil_size();
  int64_t untallied = 0;
  for (int32_t which = lane_id(); which - lane_id() < stencil; which += kLanes) {
    const Dealer dealer(which < stencil ? list.candidates(home, which) : Candidates{});
    const int64_t total = dealer.total();
    if (total == 0) continue;
    Candidate upcoming = dealer[lesser<int64_t>(lane_id(), total - 1)];
    for (int64_t i = lane_id(); i - lane_id() < total; i += kLanes) {
      const Candidate candidate = upcoming;
      const Atom other = list.atoms[candidate.slot()];
      // While that load is under way.
      upcoming = dealer[lesser(i + kLanes, total - 1)];
      prefetch_to_l1(list.atoms + upcoming.slot());
      const Vector offset = lattice.offset_of(candidate.image());
      const bool is_real = i < total && other.graph == home.graph;
      const int32_t itself = candidate.is_shifted() ? -1 : candidate.slot() - first_slot;
      for (unsigned rest = mates; rest != 0; rest &= rest - 1) {
        const int mate = trailing_zeros(rest);
        const Atom centre = (list.atoms + first_slot)[mate];
        const bool is_pair = all_hold(is_real, mate != itself,
                                      list.is_within(centre.position, other.position, offset));
        const unsigned pairs = __ballot_sync(kAllLanes, is_pair);
        if constexpr (Writes) {
          const int64_t at = shuffle(next, mate) + __popc(pairs & lanes_before());
          if (all_hold(is_pair, at < out.capacity))
            out.col[at] = static_cast<int64_t>(candidate.word);
        } else {
          untallied += __popc(pairs);
        }
        if (lane_id() == mate) next += __popc(pairs);
      }
      if (untallied >= CellList::kTallyStep) {
        if (__any_sync(kAllLanes, lane_id() == 0 && !list.add_to_tally(untallied))) return false;
        untallied = 0;
      }
    }
  }
  return true;
}

// A warp takes `per_warp` consecutive slots.
template <bool Writes>
__global__ void pair_kernel(TORCH_EXT_GRID_CONSTANT const CellList list, const PairList out,
                            int per_warp) {
  for (const int64_t first_slot : detail::warp_stride(list.points.count, per_warp)) {
    if (__any_sync(kAllLanes, list.faults.any())) return;
    const auto slots = static_cast<int>(lesser<int64_t>(list.points.count - first_slot, per_warp));
    const bool has_atom = lane_id() < slots;
    const int64_t slot = first_slot + (has_atom ? lane_id() : 0);
    const int32_t id = list.atoms[slot].id;
    const Home own = list.home_of(slot);
    const int64_t start = Writes ? list.starts[id] : 0;
    int64_t next = start;
    for (unsigned waiting = __ballot_sync(kAllLanes, has_atom); waiting != 0;) {
      const Home home = shuffle(own, trailing_zeros(waiting));
      const unsigned mates = __ballot_sync(kAllLanes, has_atom && own == home);
      if (!find_pairs<Writes>(list, out, static_cast<int32_t>(first_slot), mates, home, next))
        return;
      waiting &= ~mates;
    }
    if constexpr (Writes) {
      // Pairs were found a few at a time. Unpacked by whole rows, their stores are coalesced.
      __syncwarp();
      for (int mate = 0; mate < slots; ++mate) {
        const int64_t end = lesser(shuffle(next, mate), out.capacity);
        for (int64_t at = shuffle(start, mate) + lane_id(); at < end; at += kLanes) {
          list.write(out, at, first_slot + mate, {static_cast<uint64_t>(out.col[at])});
        }
      }
    } else if (has_atom) {
      list.starts[id + 1] = next;
    }
  }
}

template <bool Writes>
void run_pass(const CellList& list, const PairList& out, StreamHandle stream) {
  // More atoms share a warp's loads, and fewer keep a GPU full.
  const auto per_warp =
      static_cast<int>(std::clamp<int64_t>(list.points.count / resident_warps(), 2, kLanes));
  const int64_t threads = ceil_div(list.points.count, per_warp) * kLanes;
  launch(pair_kernel<Writes>, Vectorized(threads).block_range(64, 128), stream, list, out,
         per_warp);
}

template <typename T>
void build(CellList& list, const Steps& steps) {
  const auto [arrivals, members] = lay_out(list, steps.workspace);
  prepare<T>(list, steps);
  steps.each(list.points.count, Arrive<T>{list, arrivals});
  steps.scan(list.bucket_starts + 1, list.buckets);
  steps.each(list.points.count, Enrol{list, arrivals, members});
  steps.each(list.points.count, Settle<T>{list, arrivals, members});
}

}  // namespace

void launch_count_pairs(CellList& list, Workspace& workspace, StreamHandle stream) {
  const Steps steps{workspace, stream};
  TORCH_EXT_DISPATCH_FLOAT(list.dtype, T, build<Accumulator<T>>(list, steps));
  run_pass<false>(list, {}, stream);
  steps.scan(list.starts + 1, list.points.count);
}

void launch_write_pairs(const CellList& list, const PairList& out, int64_t known,
                        Workspace& workspace, StreamHandle stream) {
  run_pass<true>(list, out, stream);
  Pad{list, out, known}.run(Steps{workspace, stream});
}

}  // namespace torch_ext::ops
