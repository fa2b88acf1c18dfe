// neighbor_list, by a cell list whose bins are hashed into buckets. Empty space then costs nothing,
// and the host needs to know nothing of the systems but their number of points.
//
// The points are sorted by bucket, and by id within one. One pass counts each point's pairs, and
// another finds them again and writes them.
#pragma once

#include <cstdint>
#include <tuple>

#include "core/bits.h"
#include "core/launcher.h"
#include "core/workspace.h"
#include "ops/spatial/lattice.h"

namespace torch_ext::ops {

// A point, moved into its cell.
struct alignas(16) Atom {
  Vector position;
  int32_t id;
  int32_t graph;
};

// What the atoms of one bin have in common.
struct Home {
  int32_t graph;
  Bin bin;

  TORCH_EXT_HOST_DEVICE bool operator==(const Home& other) const {
    return graph == other.graph && bin[0] == other.bin[0] && bin[1] == other.bin[1] &&
           bin[2] == other.bin[2];
  }
};

// The bins are grouped in bricks of 4 x 4 x 4, and a brick's bins have consecutive buckets. So two
// bins of one stencil never share a bucket, and no pair is found twice. A point that is in a bucket
// only by a collision is too far away, or in another graph.
inline constexpr int kBrickBits = 6;

// An atom of a nearby bin, as an image of the cell holds it.
struct Candidate {
  static constexpr int kImageBits = 11;
  static constexpr int32_t kImageBias = 1 << (kImageBits - 1);
  static constexpr int kSlotBits = 64 - 3 * kImageBits;
  static_assert(Lattice::kMostReach < kImageBias);

  // In one word, so that it can wait in the output until its row is complete.
  uint64_t word;

  TORCH_EXT_HOST_DEVICE static Candidate of(int64_t slot, const Image& image) {
    uint64_t word = 0;
    TORCH_EXT_UNROLL
    for (int axis = 2; axis >= 0; --axis) word = (word << kImageBits) | (image[axis] + kImageBias);
    return {(word << kSlotBits) | slot};
  }

  // A later slot, in the same image.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Candidate plus(int64_t slots) const { return {word + slots}; }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int32_t slot() const {
    return static_cast<int32_t>(word & ((uint64_t{1} << kSlotBits) - 1));
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Image image() const {
    Image image{};
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const uint64_t field = (word >> (kSlotBits + axis * kImageBits)) & (2 * kImageBias - 1);
      image[axis] = static_cast<int32_t>(field) - kImageBias;
    }
    return image;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_shifted() const {
    return word >> kSlotBits != of(0, {}).word >> kSlotBits;
  }
};

struct Candidates {
  Candidate first;
  int64_t count;
};

struct PairList {
  int64_t capacity;
  int64_t* row;
  int64_t* col;
  Image* shift;
  int64_t* count;
};

struct CellList {
  // Pairs are added to the tally this many at a time.
  static constexpr int64_t kTallyStep = 1 << 14;

  DType dtype;  // of the points and the cells
  Points points;
  double cutoff;
  // Each has one for all graphs, or one for each. Without `cells` no axis is periodic, and without
  // `pbc` all are.
  const void* cells;
  int64_t cell_count;
  const bool* pbc;
  int64_t pbc_count;
  bool has_lattice_per_graph;

  Faults faults;
  int64_t most_pairs;  // counting gives up past this
  int64_t* starts;     // of each point's row, and then the total

  // Set by build().
  Lattice* lattices = nullptr;
  int64_t buckets = 0;
  int32_t* bucket_starts = nullptr;
  Atom* atoms = nullptr;  // these two are by slot: in the sorted order
  Location* locations = nullptr;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t lattice_count() const {
    return has_lattice_per_graph ? greater(cell_count, pbc_count) : 1;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE const Lattice& lattice_of(int64_t graph) const {
    return lattices[has_lattice_per_graph ? graph : 0];
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int32_t bucket_of(int64_t graph, const Bin& bin) const {
    const auto two = [](uint64_t high, uint64_t low) { return (high << 32) | low; };
    const uint64_t brick = scramble(scramble(two(graph, bin[2] / 4)) + two(bin[1] / 4, bin[0] / 4));
    // Turned by the graph, or molecules at the origin would all be in the same few corners.
    const uint64_t within = (bin[0] % 4 + bin[1] % 4 * 4 + bin[2] % 4 * 16 + graph) % 64;
    return static_cast<int32_t>(((brick << kBrickBits) | within) & (buckets - 1));
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Home home_of(int64_t slot) const {
    return {atoms[slot].graph, locations[slot].bin};
  }

  // Those in one bin of the stencil.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Candidates candidates(const Home& home, int32_t which) const {
    const Lattice::Nearby nearby = lattice_of(home.graph).nearby(home.bin, which);
    const int32_t* bounds = bucket_starts + bucket_of(home.graph, nearby.bin);
    return {Candidate::of(bounds[0], nearby.image), bounds[1] - bounds[0]};
  }

  // Seen from the other end, each term is negated exactly. So (i, j) is a pair when (j, i) is.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_within(const Vector& centre, const Vector& other,
                                                     const Vector& offset) const {
    double distance = 0;
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      distance = plus_square(distance, other[axis] - centre[axis] + offset[axis]);
    }
    return distance < cutoff * cutoff;
  }

  // False if counting should stop.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool add_to_tally(int64_t pairs) const {
    return faults.expect(add_to(faults.tally(), pairs) + pairs < most_pairs, Fault::kTooManyPairs,
                         most_pairs);
  }

  TORCH_EXT_HOST_DEVICE void write(const PairList& out, int64_t at, int64_t slot,
                                   const Candidate& other) const {
    out.row[at] = atoms[slot].id;
    out.col[at] = atoms[other.slot()].id;
    Image shift = other.image();
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      shift[axis] += locations[slot].wraps[axis] - locations[other.slot()].wraps[axis];
    }
    out.shift[at] = shift;
  }
};

// For each lattice, and each bound of a bucket.
template <typename T>
struct Prepare {
  CellList list;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    if (i <= list.buckets) list.bucket_starts[i] = 0;
    if (i == 0) list.starts[0] = 0;
    if (i >= list.lattice_count()) return;
    Triple<Vector> cell{};
    Triple<bool> is_periodic{};
    for (int axis = 0; axis < 3 && list.cells != nullptr; ++axis) {
      cell[axis] =
          vector_at(static_cast<const T*>(list.cells) + i % list.cell_count * 9 + axis * 3);
      is_periodic[axis] = list.pbc == nullptr || list.pbc[i % list.pbc_count * 3 + axis];
    }
    list.lattices[i] = Lattice::of(cell, is_periodic, list.cutoff, list.faults, i);
  }
};

// A point on its way to its slot.
struct Arrival {
  Location location;
  int32_t bucket;
  int32_t place;  // in the bucket, in an order that may differ from run to run
};

// These three are for each point.
template <typename T>
struct Arrive {
  CellList list;
  Arrival* arrivals;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t graphs = list.has_lattice_per_graph ? list.lattice_count() : INT32_MAX;
    if (!list.points.template expect_sound<T>(i, list.faults, false, graphs)) return;
    const int64_t graph = list.points.graph_of(i);
    Arrival arrival{};
    const Vector position = vector_at(list.points.template at<T>(i));
    if (!list.lattice_of(graph).locate(position, arrival.location)) {
      return list.faults.report(Fault::kFarFromCell, i);
    }
    // Without a cutoff there are no pairs, and so any bucket will do, as long as none is crowded.
    arrival.bucket = list.cutoff > 0 ? list.bucket_of(graph, arrival.location.bin)
                                     : static_cast<int32_t>(i % list.buckets);
    arrival.place = add_to(list.bucket_starts + arrival.bucket + 1, 1);
    arrivals[i] = arrival;
  }
};

struct Enrol {
  CellList list;
  const Arrival* arrivals;
  int32_t* members;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    if (list.faults.any()) return;
    members[list.bucket_starts[arrivals[i].bucket] + arrivals[i].place] = static_cast<int32_t>(i);
  }
};

template <typename T>
struct Settle {
  CellList list;
  const Arrival* arrivals;
  const int32_t* members;  // null if the points arrived in order

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    if (list.faults.any()) return;
    const Arrival arrival = arrivals[i];
    const Span bucket{list.bucket_starts[arrival.bucket], list.bucket_starts[arrival.bucket + 1]};
    int32_t slot = bucket.begin + (members == nullptr ? arrival.place : 0);
    // The square of a bin's size is within a constant of the pairs that it holds.
    for (int32_t at = bucket.begin; members != nullptr && at < bucket.end; ++at) {
      slot += members[at] < i ? 1 : 0;
    }
    const int64_t graph = list.points.graph_of(i);
    const Vector moved_by = list.lattice_of(graph).offset_of(arrival.location.wraps);
    list.atoms[slot] = {scaled(-1, moved_by, vector_at(list.points.template at<T>(i))),
                        static_cast<int32_t>(i), static_cast<int32_t>(graph)};
    list.locations[slot] = arrival.location;
  }
};

// For each place from `first` on, and at least once.
struct Pad {
  CellList list;
  PairList out;
  int64_t first;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t total = list.starts[list.points.count];
    if (i == 0) *out.count = total;
    if (const int64_t at = first + i; at >= total && at < out.capacity) {
      out.row[at] = out.col[at] = list.points.count - 1;
      out.shift[at] = {};
    }
  }

  template <typename Steps>
  void run(const Steps& steps) const {
    steps.each(greater<int64_t>(out.capacity - first, 1), *this);
  }
};

// Takes the list's arrays from the workspace, all at once, and returns scratch for building it.
inline std::pair<Arrival*, int32_t*> lay_out(CellList& list, Workspace& workspace) {
  const int64_t count = list.points.count;
  list.buckets = int64_t{1} << lesser(greater(index_bits(count), kBrickBits), 30);
  std::pair<Arrival*, int32_t*> scratch;
  std::tie(list.lattices, list.bucket_starts, list.atoms, list.locations, scratch.first,
           scratch.second) =
      workspace.take_each<Lattice, int32_t, Atom, Location, Arrival, int32_t>(
          list.lattice_count(), list.buckets + 1, count, count, count, count);
  return scratch;
}

template <typename T, typename Steps>
void prepare(const CellList& list, const Steps& steps) {
  list.faults.clear(steps);
  steps.each(greater(list.buckets + 1, list.lattice_count()), Prepare<T>{list});
}

// The first of each pair builds the list and leaves `starts`. The second is told how many pairs are
// known to be there.
namespace cpu {
void count_pairs(CellList& list, Workspace& workspace);
void write_pairs(const CellList& list, const PairList& out, int64_t known, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_count_pairs(CellList& list, Workspace& workspace,
                                           StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_write_pairs(const CellList& list, const PairList& out, int64_t known,
                                           Workspace& workspace, StreamHandle stream);

}  // namespace torch_ext::ops
