/* DetectionPostProcess, with a work-group for each batch entry. It takes the best entry that is
 * left, strikes out those that it covers, and repeats. */

#define NO_ENTRY LONG_MIN

/* Better scores are larger, and then earlier positions. */
INLINE long entry_of(float score, uint at) {
  return upsample(isnan(score) ? INT_MIN + 1 : float_order(score).x, ~at);
}

INLINE long best_in_group(long entry, local long *shared) {
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  shared[get_local_id(0)] = entry;
  for (uint left = GROUP / 2; left; left /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) < left)
      shared[get_local_id(0)] = entry = max(entry, shared[get_local_id(0) + left]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return shared[0];
}

INLINE float4 decode_box(memory m, const gpu_detection_args *a, uint anchor) {
  uint at = (get_group_id(0) * a->anchor_count + anchor) * a->box_length;
  float4 box = vload4(0, AS(float, address(m, a->boxes)) + at) / vload4(0, a->scales);
  float4 frame = vload4(anchor, AS(float, address(m, a->anchors)));
  float2 centre = mad(box.lo, frame.hi, frame.lo), reach = exp(box.hi) * frame.hi / 2;
  return (float4)(centre - reach, centre + reach);
}

INLINE float overlap(float4 a, float4 b) {
  float2 both = fmin(a.hi, b.hi) - fmax(a.lo, b.lo), x = a.hi - a.lo, y = b.hi - b.lo;
  float area = both.x * both.y;
  return both.x > 0 && both.y > 0 ? area / (x.x * x.y + y.x * y.y - area) : 0;
}

KERNEL(gpu_detection_args a) {
  BEGIN();
  local long shared[GROUP];
  uint item = get_local_id(0), batch = get_group_id(0), anchors = a.anchor_count;
  uint count = a.per_class ? anchors * a.classes : anchors,
       places = a.max_detections * a.classes_per_box;
  global const float *scores =
      AS(float, address(m, a.scores)) + (batch * anchors + 1) * a.columns - a.classes;
  global float4 *decoded = AS(float4, arena + a.decoded) + batch * anchors;
  global long *entries = AS(long, arena + a.entries) + batch * count;
  global float4 *out_boxes = AS(float4, arena + a.outputs[0]) + batch * places;
  global float *out_classes = AS(float, arena + a.outputs[1]) + batch * places;
  global float *out_scores = AS(float, arena + a.outputs[2]) + batch * places;
  for (uint i = item; i < places; i += GROUP) {
    out_boxes[i] = 0;
    out_classes[i] = out_scores[i] = 0;
  }
  for (uint i = item; i < anchors; i += GROUP) decoded[i] = decode_box(m, &a, i);
  long best = NO_ENTRY;
  for (uint i = item; i < count; i += GROUP) {
    global const float *row = scores + i % anchors * a.columns;
    float score = a.per_class ? row[i / anchors] : -INFINITY;
    for (uint c = 0; !a.per_class && c < a.classes; c++) score = fmax(score, row[c]);
    entries[i] =
        score >= a.min_score && (!a.per_class || a.max_per_class) ? entry_of(score, i) : NO_ENTRY;
    best = max(best, entries[i]);
  }

  uint kept = 0;
  for (; kept < a.max_detections; kept++) {
    best = best_in_group(best, shared);
    if (best == NO_ENTRY) break;
    /* Mesa's llvmpipe makes the loads below even after that break, so their indices are clamped. */
    uint at = ~(uint)best, anchor = min(at % anchors, sub_sat(anchors, 1U)), class = at / anchors,
         in_class = 1;
    for (uint i = 0; a.per_class && i < kept; i++) in_class += out_classes[i] == class;
    float4 box = decoded[anchor];
    long bound = LONG_MAX;
    for (uint i = 0; i < (a.per_class ? 1 : min(a.classes_per_box, a.classes)); i++) {
      long next = NO_ENTRY;
      for (uint c = item; c < a.classes; c += GROUP) {
        long entry = entry_of(scores[anchor * a.columns + c], c);
        if (a.per_class ? c == class : entry < bound) next = max(next, entry);
      }
      bound = best_in_group(next, shared);
      uint place = a.per_class ? kept : kept * a.classes_per_box + i;
      uint best_class = min(~(uint)bound, a.classes - 1);
      if (item == 0) {
        out_boxes[place] = box;
        out_classes[place] = best_class;
        out_scores[place] = scores[anchor * a.columns + best_class];
      }
    }
    best = NO_ENTRY;
    for (uint i = item; i < count; i += GROUP) {
      if (entries[i] != NO_ENTRY && i / anchors == class &&
          (i == at || (a.per_class && in_class == a.max_per_class) ||
           overlap(decoded[i % anchors], box) > a.max_overlap))
        entries[i] = NO_ENTRY;
      best = max(best, entries[i]);
    }
  }
  if (item == 0) AS(float, arena + a.outputs[3])[batch] = kept;
}
