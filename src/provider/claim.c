/* Choosing the nodes that Ulna takes. It takes those that the ONNX reader accepts. */
#include "formats/names.h"
#include "provider/excerpt.h"
#include "provider/provider.h"

/* Sets `*refusal` to the reader's error, or to NULL. */
static ulna_status try_reading(const provider *p, const excerpt *part, ulna_status *refusal) {
  region scratch = {.allocator = default_allocator()};
  network *net;
  *refusal = excerpt_read(p->api, part, p->options.runtime, &scratch, &net, &(value_list){0});
  region_clear(&scratch);
  return ulna_status_code(*refusal) == ULNA_ERROR_MEMORY ? *refusal : NULL;
}

/* Whether these nodes can be read, with every output of theirs handed back. */
static ulna_status accepts(const provider *p, const OrtGraph *graph, node_list nodes, region *r,
                           bool *accepted) {
  excerpt part = {graph, nodes};
  for (size_t i = 0; i < nodes.count; i++) {
    value_list outputs;
    HOST_LIST(p->api, r, Node, Outputs, nodes.items[i], &outputs);
    for (size_t j = 0; j < outputs.count; j++) TRY(LIST_APPEND(r, &part.outputs, outputs.items[j]));
  }
  ulna_status refusal;
  TRY(try_reading(p, &part, &refusal));
  refusal = status_prefix(refusal, "left to ONNX Runtime");
  if (refusal) provider_log(p, ULNA_LOG_INFO, ulna_status_message(refusal));
  *accepted = !status_failed(refusal);
  return NULL;
}

/* A graph may be readable as a whole though its nodes are not, as when they pass sequences. */
static ulna_status accepts_whole(const provider *p, const OrtGraph *graph, region *r,
                                 node_list *nodes, bool *accepted) {
  excerpt whole = {graph};
  HOST_LIST(p->api, r, Graph, Nodes, graph, &whole.nodes);
  HOST_LIST(p->api, r, Graph, Outputs, graph, &whole.outputs);
  ulna_status refusal;
  TRY(try_reading(p, &whole, &refusal));
  *nodes = whole.nodes;
  *accepted = !status_failed(refusal);
  return NULL;
}

/* ONNX Runtime offers the innermost graphs first. It is quicker to take a branch or loop whole. */
static ulna_status is_taken_later(const provider *p, const OrtGraph *graph, region *r,
                                  bool *taken) {
  const OrtNode *parent;
  *taken = false;
  HOST(p->api, Graph_GetParentNode, graph, &parent);
  return parent ? accepts(p, graph, (node_list){&parent, 1}, r, taken) : NULL;
}

static ulna_status claim(const provider *p, node_list nodes, OrtEpGraphSupportInfo *claims) {
  OrtNodeFusionOptions fusion = {.ort_version_supported = HOST_API_VERSION,
                                 .drop_constant_initializers = true};
  return status_from_host(p->api, p->api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(
                                      claims, nodes.items, nodes.count, &fusion));
}

/* A node's level is odd if Ulna takes it, and is no lower than those of its inputs. So no path
 * between two nodes of one level leaves it, and each odd level can be a partition. */
static ulna_status find_level(const provider *p, const OrtGraph *graph, const OrtNode *node,
                              name_table *levels, size_t *level) {
  region *r = levels->region;
  value_list inputs, outputs;
  const char *name, *owner;
  TRY(host_values_read(p->api, r, node, &inputs));
  for (size_t i = 0; i < inputs.count; i++) {
    if (!inputs.items[i]) continue;
    HOST(p->api, GetValueInfoName, inputs.items[i], &name);
    const size_t *before = name_find(levels, name);
    if (before) *level = MAX(*level, *before);
  }
  bool taken = false;
  HOST(p->api, Node_GetEpName, node, &owner);
  if (!owner || !*owner) TRY(accepts(p, graph, (node_list){&node, 1}, r, &taken));
  *level += (*level & 1) != taken;
  HOST_LIST(p->api, r, Node, Outputs, node, &outputs);
  for (size_t i = 0; i < outputs.count; i++) {
    if (!outputs.items[i]) continue;
    HOST(p->api, GetValueInfoName, outputs.items[i], &name);
    TRY(name_put(levels, name, level));
  }
  return NULL;
}

ulna_status provider_claim(const provider *p, const OrtGraph *graph, OrtEpGraphSupportInfo *claims,
                           region *scratch) {
  node_list nodes;
  bool accepted;
  TRY(is_taken_later(p, graph, scratch, &accepted));
  if (accepted) return NULL;
  TRY(accepts_whole(p, graph, scratch, &nodes, &accepted));
  if (accepted && nodes.count) return claim(p, nodes, claims);
  name_table by_value = {scratch};
  size_t *levels = REGION_NEW(scratch, size_t, nodes.count);
  node_list *partitions = REGION_NEW(scratch, node_list, nodes.count);
  if (!levels || !partitions) return out_of_memory();
  for (size_t i = 0; i < nodes.count; i++) { /* which are in topological order */
    TRY(find_level(p, graph, nodes.items[i], &by_value, &levels[i]));
    if (levels[i] & 1) TRY(LIST_APPEND(scratch, &partitions[levels[i] / 2], nodes.items[i]));
  }
  for (size_t i = 0; i < nodes.count; i++) {
    if (!partitions[i].count) continue;
    TRY(accepts(p, graph, partitions[i], scratch, &accepted));
    if (accepted) TRY(claim(p, partitions[i], claims));
  }
  return NULL;
}
