/* Computing at load time what does not depend on the inputs. */
#include "optimizer/passes.h"

/* How much larger than its inputs a folded result may be. A big Fill, Tile or broadcast is cheaper
 * to compute in each run than to keep in memory and read. */
enum { MOST_GROWTH = 64 << 10 };

/* Replaces nothing: it lets shapes profit from the constants that were folded before. */
bool refresh_shapes(rewriter *r, const layer *l) {
  bool open = false;
  for (int i = 0; i < l->output_count; i++) open |= !shape_is_known(shape_of(r, l->outputs[i]));
  if (!open) return false;
  layer_call call = network_call(r->net, l);
  r->e.status = layer_infer_shapes(&call);
  /* The run reports the error, if it ever reaches this layer. */
  for (int i = 0; r->e.status && i < l->output_count; i++)
    if (output_of(&call, i)) output_of(&call, i)->shape.rank = ULNA_OPEN;
  return false;
}

static size_t total_size(const rewriter *r, const ulna_id *ids, int count) {
  size_t size = 0;
  for (int i = 0; i < count; i++) size = size_add(size, ulna_tensor_size(tensor_of(r, ids[i])));
  return size;
}

bool fold_constants(rewriter *r, const layer *l) {
  if (!network_can_fold(r->net, l, SIZE_MAX)) return false;
  size_t size = layer_has(l, VIEW) ? 0 : total_size(r, l->outputs, l->output_count);
  bool recodes = l->kind == LAYER_CONVERT || l->kind == LAYER_CAST;
  if (!recodes && size > size_add(total_size(r, l->inputs, l->input_count), MOST_GROWTH))
    return false;
  if (!spend(&r->shared->bytes, size)) return false;
  r->e.status = network_fold(r->net, l);
  return !r->e.status;
}

bool fold_narrow_constants(rewriter *r, const layer *l) {
  return !widens(r, l) && fold_constants(r, l);
}
