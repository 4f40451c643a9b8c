/* Drawing a network in Graphviz's language. */
#include <string.h>

#include "base/escape.h"
#include "graph/network.h"

static const char *colour_of(const char *backend) {
  if (!backend) return "white";
  if (!strcmp(backend, "CpuAcc")) return "palegreen";
  return strcmp(backend, "CpuRef") == 0 ? "lightsalmon" : "lightskyblue";
}

/* Nodes are numbered from 1: the inputs, the layers, then the outputs. */
typedef struct drawing {
  const network *net;
  FILE *stream;
  size_t node;     /* the one being drawn */
  size_t *sources; /* the node that makes each tensor. Constants have none, and are not drawn */
} drawing;

static void draw_edge(const drawing *d, ulna_id id) {
  if (id == ULNA_NONE || !d->sources[id]) return;
  const tensor *t = tensor_at(d->net, id);
  (void)fprintf(d->stream, "  %zu -> %zu [label=\" %s %s\"];\n", d->sources[id], d->node,
                ulna_type_name(t->type), shape_text(&t->shape).text);
}

static void draw_port(drawing *d, ulna_id id) {
  (void)fprintf(d->stream, "  %zu [shape=ellipse, fillcolor=lightgrey, label=\"", ++d->node);
  print_escaped(d->stream, tensor_at(d->net, id)->name);
  (void)fputs("\"];\n", d->stream);
}

static void draw_layer(drawing *d, size_t index) {
  const layer *l = &d->net->layers.items[index];
  (void)fprintf(d->stream, "  %zu [fillcolor=%s, label=\"%s", ++d->node, colour_of(l->backend),
                layer_def_of(l->kind)->type.name);
  ulna_param param;
  for (size_t i = 0; ulna_network_layer_param(d->net, index, i, &param); i++)
    if (param.kind == ULNA_PARAM_CHOICE && !strcmp(param.name, "op"))
      (void)fprintf(d->stream, " %s", param.text);
  const char *parts[][2] = {{"\\n", l->backend}, {"\", tooltip=\"", l->name}, {"\\n", l->fallback}};
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    (void)fputs(parts[i][0], d->stream);
    print_escaped(d->stream, parts[i][1]);
  }
  (void)fputs("\"];\n", d->stream);
  for (int i = 0; i < l->input_count; i++) draw_edge(d, l->inputs[i]);
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE) d->sources[l->outputs[i]] = d->node;
}

ulna_status ulna_network_draw(const ulna_network *net, FILE *stream) {
  region scratch = {.allocator = net->module->region.allocator};
  drawing d = {net, stream, 0, REGION_NEW(&scratch, size_t, net->tensors.count)};
  if (!d.sources) return out_of_memory();
  (void)fputs("digraph model {\n  node [shape=box, style=filled];\n", stream);
  for (size_t i = 0; i < net->inputs.count; i++) {
    draw_port(&d, net->inputs.items[i]);
    d.sources[net->inputs.items[i]] = d.node;
  }
  for (size_t i = 0; i < net->layers.count; i++) draw_layer(&d, i);
  for (size_t i = 0; i < net->outputs.count; i++) {
    draw_port(&d, net->outputs.items[i]);
    draw_edge(&d, net->outputs.items[i]);
  }
  (void)fputs("}\n", stream);
  region_clear(&scratch);
  return fflush(stream) || ferror(stream) ? system_error("writing the graph") : NULL;
}
