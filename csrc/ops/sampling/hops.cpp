// Sampling several hops: each draws neighbours for the nodes that the last one numbered.
#include <ATen/ops/cat.h>

#include <tuple>
#include <vector>

#include "binding/registration.h"
#include "ops/sampling/sampler.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// The nodes that have a number, in its order, and then zeros.
struct Nodes {
  Tensor keys;
  Count count;

  // Numbers the drawn keys, for which it makes room. `totals` gets what Relabelling says.
  Tensor add(const OpChecks& check, const Drawn& drawn, int64_t capacity, int64_t* totals,
             bool owners_are_these) {
    Tensor numbers = empty_longs(keys, drawn.keys.sym_sizes());
    const Tensor grown = empty_longs(keys, {capacity});
    const Relabelling job{index_array(keys),
                          count,
                          drawn.keys.const_data_ptr<int64_t>(),
                          drawn.count(),
                          owners_are_these ? drawn.owners.const_data_ptr<int64_t>() : nullptr,
                          numbers.mutable_data_ptr<int64_t>(),
                          grown.mutable_data_ptr<int64_t>(),
                          capacity,
                          totals};
    TORCH_EXT_REQUIRE(check, job.items() <= Relabelling::kMostItems,
                      "a hop must have fewer than 2**31 nodes and edges, got ", job.items());
    WorkspaceBeside workspace(keys);
    on_device_of(keys, cpu::relabel, TORCH_EXT_ON_GPU(launch_relabel), job, workspace);
    *this = {grown, {capacity, totals}};
    return numbers;
  }
};

// A block for each hop, in which every node so far draws anew. Each is (indptr, indices, positions)
// and, if it is relabelled, (nodes, totals). Every shape follows from the number of seeds.
Tensors sample_blocks(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids,
                      const OptionalTensor& weights, const Tensor& seeds, at::IntArrayRef fanouts,
                      const Tensor& any_seed, bool replace, bool relabel_last) {
  constexpr OpChecks kCheck("_sample_blocks");
  const c10::SymInt num_nodes = indptr.sym_numel() - 1;
  kCheck.indptr(indptr);
  const Graph given{{indptr, indices, tensor_of(edge_ids)}, num_nodes, tensor_of(weights), {}};
  given.check(kCheck);
  kCheck.index_list("seeds", seeds);
  kCheck.same_device("seeds", seeds, "indptr", indptr);
  kCheck.seed(any_seed, indptr);

  // The most nodes before each hop, and after the last.
  c10::SymDimVector most{seeds.sym_size(0)};
  for (const int64_t k : fanouts) {
    kCheck.not_negative("a fanout", k);
    TORCH_EXT_REQUIRE(kCheck,
                      k < Relabelling::kMostItems &&
                          holds((most.back() * (k + 1)).sym_le(Relabelling::kMostItems)),
                      "a block must have room for fewer than 2**31 nodes and entries, but ",
                      most.back(), " nodes are to draw ", k, " each");
    most.push_back((most.back() * (k + 1)).min(most[0] + num_nodes));
  }
  const auto is_relabelled = [&](size_t hop) { return relabel_last || hop + 1 < fanouts.size(); };
  Tensors out;
  if (indptr.is_meta()) {
    for (size_t hop = 0; hop < fanouts.size(); ++hop) {
      const c10::SymInt slots = most[hop] * fanouts[hop];
      c10::SymDimVector sizes{most[hop] + 1, slots, slots};
      if (is_relabelled(hop)) sizes.append({most[hop + 1], 2});
      for (const c10::SymInt& size : sizes) out.push_back(empty_longs(indptr, {size}));
    }
    return out;
  }

  const Graph graph = given.contiguous();
  const Tensor seed = any_seed.contiguous();
  Draw draw{.graph = graph.population(), .seed = seed.const_data_ptr<int64_t>()};
  // Few callers want ids, which cost a read from far away for each entry.
  draw.graph.ids = {};
  Nodes nodes{seeds.contiguous(), {seeds.numel()}};
  for (size_t hop = 0; hop < fanouts.size(); ++hop) {
    draw.frontier = {index_array(nodes.keys), {}, nodes.count, nodes.count.most, {}};
    draw.fanout = {fanouts[hop], replace};
    draw.salt = hop;
    const Drawn drawn = draw_hop(draw, indptr, Room::kForTheMost, is_relabelled(hop));
    if (!is_relabelled(hop)) {
      out.insert(out.end(), {drawn.starts, drawn.keys, drawn.entries});
      break;
    }
    const Tensor totals = empty_longs(indptr, {2});
    const Tensor numbers = nodes.add(kCheck, drawn, most[hop + 1].expect_int(),
                                     totals.mutable_data_ptr<int64_t>(), true);
    out.insert(out.end(), {drawn.starts, numbers, drawn.entries, nodes.keys, totals});
  }
  return out;
}

// The edges from one type of node to another, with a row for each target.
struct Relation {
  Graph graph;
  int64_t source_type;
  int64_t target_type;
};

// One subgraph, in which only the newest nodes draw.
class Subgraph {
 public:
  // For each type its keys, for each relation its edges and their ids, and how many of each were
  // there at first (nodes only) or came with each hop.
  using Result = std::tuple<Tensors, Tensors, Tensors, std::vector<int64_t>, std::vector<int64_t>>;

  static constexpr OpChecks kCheck{"_sample_subgraph"};

  Subgraph(const std::vector<Relation>& relations, at::TensorList seeds, at::IntArrayRef num_nodes,
           int64_t hops, const Draw& rules)
      : relations_(relations),
        rules_(rules),
        hops_(hops),
        totals_(empty_longs(seeds[0], {hops * std::ssize(relations), 2})) {
    for (size_t type = 0; type < seeds.size(); ++type) {
      const int64_t count = seeds[type].numel();
      const bool has_trees = rules.frontier.keys.node_bits > 0;
      types_.push_back({.nodes = {seeds[type].to(at::kLong).contiguous(), {count}},
                        .seeds = count,
                        .limit = has_trees ? INT64_MAX : count + num_nodes[type],
                        .newest_most = count});
    }
  }

  // With a fanout for each relation.
  void hop(at::IntArrayRef fanouts) {
    const std::vector<Type> before = types_;
    for (Type& type : types_) {
      type.first_newest = type.nodes.count;
      type.newest_most = 0;
    }
    for (size_t r = 0; r < relations_.size(); ++r) {
      const Type& of_targets = before[relations_[r].target_type];
      const Frontier frontier{index_array(of_targets.nodes.keys), of_targets.first_newest,
                              of_targets.nodes.count, of_targets.newest_most, rules_.frontier.keys};
      step(relations_[r], frontier, fanouts[r]);
    }
  }

  // The one wait for the device, unless a hop needed its exact size.
  [[nodiscard]] Result result() const {
    const Tensor on_host = totals_.cpu();
    const auto totals = on_host.accessor<int64_t, 2>();
    const int64_t relations = std::ssize(relations_);
    Result result;
    auto& [keys, edges, ids, nodes_by_hop, edges_by_hop] = result;
    for (int64_t type = 0; type < std::ssize(types_); ++type) {
      int64_t count = nodes_by_hop.emplace_back(types_[type].seeds);
      for (int64_t hop = 0; hop < hops_; ++hop) {
        const int64_t before = count;
        for (int64_t r = 0; r < relations; ++r) {
          const int64_t at = hop * relations + r;
          if (relations_[r].source_type == type && steps_[at].drew()) count = totals[at][0];
        }
        nodes_by_hop.push_back(count - before);
      }
      keys.push_back(types_[type].nodes.keys.narrow(0, 0, count).clone());
    }
    const Tensor none = empty_longs(totals_, {0});
    for (int64_t r = 0; r < relations; ++r) {
      Tensors sources{none};
      Tensors targets;
      Tensors entries{none};
      for (int64_t at = r; at < hops_ * relations; at += relations) {
        const Step& step = steps_[at];
        const int64_t count = edges_by_hop.emplace_back(step.drew() ? totals[at][1] : 0);
        if (count == 0) continue;
        sources.push_back(step.sources.narrow(0, 0, count));
        targets.push_back(step.targets.narrow(0, 0, count));
        entries.push_back(step.entries.narrow(0, 0, count));
      }
      sources.insert(sources.end(), targets.begin(), targets.end());
      ids.push_back(at::cat(entries));
      edges.push_back(at::cat(sources).view({2, ids.back().numel()}));
    }
    return result;
  }

 private:
  // Past this many slots, a wait costs less than room that may stay empty.
  static constexpr int64_t kMostSlotsUnseen = 1 << 22;

  struct Type {
    Nodes nodes;
    int64_t seeds;
    int64_t limit;  // on the number of nodes
    Count first_newest;
    int64_t newest_most;
  };

  struct Step {
    Tensor sources;
    Tensor targets;
    Tensor entries;

    [[nodiscard]] bool drew() const { return sources.defined(); }
  };

  void step(const Relation& relation, const Frontier& frontier, int64_t k) {
    const int64_t at = std::ssize(steps_);
    Step& step = steps_.emplace_back();
    if (frontier.capacity == 0 || k == 0) return;
    Draw draw = rules_;
    draw.graph = relation.graph.population();
    draw.frontier = frontier;
    draw.fanout.k = k;
    draw.salt = at;
    const bool is_exact =
        totals_.is_cpu() || k == Fanout::kAll || k > kMostSlotsUnseen / frontier.capacity;
    const Drawn drawn = draw_hop(draw, totals_, is_exact ? Room::kExact : Room::kForTheMost, true);

    Type& type = types_[relation.source_type];
    const int64_t slots = drawn.keys.numel();
    const int64_t capacity = std::min(type.nodes.count.most + slots, type.limit);
    int64_t* totals = totals_.mutable_data_ptr<int64_t>() + 2 * at;
    const bool is_within_a_type = relation.source_type == relation.target_type;
    step = {type.nodes.add(kCheck, drawn, capacity, totals, is_within_a_type), drawn.owners,
            drawn.entries};
    type.newest_most = std::min(type.newest_most + slots, capacity);
    if (totals_.is_cpu()) {
      type.nodes.count.most = *totals;
      type.newest_most = *totals - type.first_newest.get();
    }
  }

  const std::vector<Relation>& relations_;
  Draw rules_;
  int64_t hops_;
  Tensor totals_;  // a row for each step
  std::vector<Type> types_;
  std::vector<Step> steps_;
};

// `fanouts` has a row for each hop and a column for each relation, and -1 takes every entry. With
// `node_bits`, the seeds are keys of trees (frontier.h), and `deadlines` has a time for each.
Subgraph::Result sample_subgraph(at::TensorList indptr, at::TensorList indices,
                                 const c10::List<OptionalTensor>& edge_ids,
                                 const c10::List<OptionalTensor>& weights,
                                 const c10::List<OptionalTensor>& times,
                                 at::IntArrayRef source_types, at::IntArrayRef target_types,
                                 at::IntArrayRef num_nodes, at::TensorList seeds, int64_t hops,
                                 at::IntArrayRef fanouts, const Tensor& any_seed, int64_t node_bits,
                                 const OptionalTensor& any_deadlines, bool replace, bool latest) {
  const OpChecks& check = Subgraph::kCheck;
  const size_t count = indptr.size();
  const bool agree = indices.size() == count && edge_ids.size() == count &&
                     weights.size() == count && times.size() == count &&
                     source_types.size() == count && target_types.size() == count && hops >= 0 &&
                     fanouts.size() == hops * count && seeds.size() == num_nodes.size();
  TORCH_EXT_REQUIRE(check, agree && !seeds.empty(), "the lengths of the lists must agree");
  TORCH_EXT_REQUIRE(check, node_bits >= 0 && node_bits < 63, "node_bits must be from 0 to 62");
  check.seed(any_seed, seeds[0]);
  for (const Tensor& list : seeds) {
    check.index_list("seeds", list);
    check.same_device("seeds", list, "seed", any_seed);
  }
  for (const int64_t k : fanouts) {
    TORCH_EXT_REQUIRE(check, k >= Fanout::kAll && k <= Relabelling::kMostItems,
                      "a fanout must be -1, or from 0 to below 2**31, got ", k);
  }
  const Tensor deadlines = contiguous_if_given(tensor_of(any_deadlines));
  if (deadlines.defined()) {
    check.dtype("deadlines", deadlines, kInt64);
    check.same_device("deadlines", deadlines, "seed", any_seed);
  }
  std::vector<Relation> relations;
  for (size_t r = 0; r < count; ++r) {
    const auto is_type = [&](int64_t type) { return type >= 0 && type < std::ssize(seeds); };
    TORCH_EXT_REQUIRE(check, is_type(source_types[r]) && is_type(target_types[r]), "relation ", r,
                      " joins a type of node that has no list of seeds");
    const Graph graph{{indptr[r], indices[r], tensor_of(edge_ids[r])},
                      num_nodes[source_types[r]],
                      tensor_of(weights[r]),
                      tensor_of(times[r])};
    graph.check(check);
    check.same_device("indptr", indptr[r], "seed", any_seed);
    relations.push_back({graph.contiguous(), source_types[r], target_types[r]});
  }

  const Tensor seed = any_seed.contiguous();
  const Draw rules{.frontier = {.keys = {static_cast<int>(node_bits)}},
                   .fanout = {0, replace, latest},
                   .seed = seed.const_data_ptr<int64_t>(),
                   .deadlines = static_cast<const int64_t*>(const_data_or_null(deadlines)),
                   .trees = deadlines.defined() ? deadlines.numel() : 0};
  Subgraph subgraph(relations, seeds, num_nodes, hops, rules);
  for (int64_t hop = 0; hop < hops; ++hop) subgraph.hop(fanouts.slice(hop * count, count));
  return subgraph.result();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<sample_blocks>(
      library,
      "_sample_blocks(Tensor indptr, Tensor indices, Tensor? edge_ids, Tensor? weights, "
      "Tensor seeds, int[] fanouts, Tensor seed, bool replace, bool relabel_last) -> Tensor[]")
      .no_autograd();
  OpDefinition(library,
               "_sample_subgraph(Tensor[] indptr, Tensor[] indices, Tensor?[] edge_ids, "
               "Tensor?[] weights, Tensor?[] times, int[] source_types, int[] target_types, "
               "int[] num_nodes, Tensor[] seeds, int hops, int[] fanouts, Tensor seed, "
               "int node_bits, Tensor? deadlines, bool replace, bool latest) "
               "-> (Tensor[], Tensor[], Tensor[], int[], int[])",
               Traced::kNever)
      .kernel<sample_subgraph>({c10::DispatchKey::CPU, c10::DispatchKey::CUDA})
      .no_autograd();
}

}  // namespace torch_ext::ops
