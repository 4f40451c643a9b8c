/* Detection operators. */
#include "formats/tflite/node.h"

static int32_t custom_count(const tflite_node *n, const char *key, int32_t absent) {
  flex_value value = tflite_custom_option(n, key);
  if (value.kind != FLEX_NUMBER) return absent;
  return (int32_t)round_into(value.number, 0, (int_range){-1, INT32_MAX});
}

static float custom_real(const tflite_node *n, const char *key) {
  return (float)tflite_custom_option(n, key).number;
}

static void lower_detection(tflite_node *n) {
  NODE_REQUIRE(n, n->output_count == 4, "it has %d outputs, not 4", n->output_count);
  layer_params p = layer_defaults(LAYER_DETECTION_POST_PROCESS);
  p.detection = (detection_params){
      .classes = custom_count(n, "num_classes", 0),
      .max_detections = custom_count(n, "max_detections", 0),
      .classes_per_box = custom_count(n, "max_classes_per_detection", 0),
      .per_class = custom_count(n, "use_regular_nms", 0) != 0,
      .max_per_class = custom_count(n, "detections_per_class", p.detection.max_per_class),
      .min_score = custom_real(n, "nms_score_threshold"),
      .max_overlap = custom_real(n, "nms_iou_threshold"),
      .y_scale = custom_real(n, "y_scale"),
      .x_scale = custom_real(n, "x_scale"),
      .height_scale = custom_real(n, "h_scale"),
      .width_scale = custom_real(n, "w_scale"),
  };
  /* The outputs are float32, whatever a quantising converter declared. */
  for (int i = 0; i < n->output_count; i++) {
    if (n->outputs[i] == ULNA_NONE) continue;
    tensor *output = tensor_at(n->e->net, n->outputs[i]);
    output->type = ULNA_FLOAT32;
    output->quantization = (ulna_quantization){0};
  }
  emit_many(n->e, LAYER_DETECTION_POST_PROCESS, &p, n->inputs, n->input_count, n->outputs,
            n->output_count);
}

/* The variant is true for the soft version, which also gives scores. */
static void lower_suppression(tflite_node *n) {
  emitter *e = n->e;
  bool soft = n->def->variant;
  NODE_REQUIRE(n, n->output_count == 2 + soft, "it has %d outputs", n->output_count);
  ulna_id boxes = emit_unsqueeze(e, input_id(n, 0), 0, NEW);
  ulna_id scores = emit_reshape(e, input_id(n, 1), INT64S(1, 1, -1), NEW);
  ulna_id found[] = {NEW, NEW, NEW};
  emit_many(e, LAYER_NON_MAX_SUPPRESSION,
            &(layer_params){.suppression = {.inclusive = true, .padded = true}},
            IDS(boxes, scores, input_id(n, 2), input_id(n, 3), input_id(n, 4), input_id(n, 5)),
            found, 2 + soft);
  /* LiteRT leaves 0 in the unused places. */
  ulna_id indices = emit_reshape(e, found[0], INT64S(-1), NEW);
  emit_binary(e, BINARY_MAXIMUM, indices, emit_scalar(e, indices, 0), output_id(n, 0));
  if (soft) emit_reshape(e, found[2], INT64S(-1), output_id(n, 1));
  emit_reshape(e, found[1], NULL, 0, output_id(n, 1 + soft));
}

const tflite_operator tflite_vision[] = {
    {"TFLite_Detection_PostProcess", TFLITE_CUSTOM, 3, lower_detection},
    {"NON_MAX_SUPPRESSION_V4", 120, 5, lower_suppression, false},
    {"NON_MAX_SUPPRESSION_V5", 121, 6, lower_suppression, true},
    {0},
};
