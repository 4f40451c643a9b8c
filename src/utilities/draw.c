/* Drawing a network in Graphviz's language. */
#include <stdarg.h>
#include <string.h>

#include "base/utf8.h"
#include "graph/network.h"

/* Converters' names differ at the end, and Graphviz refuses a very long one. */
enum { LONGEST_LINE = 60 };

static const char *colour_of(const char *backend) {
  if (!backend) return "white";
  if (!strcmp(backend, "CpuAcc")) return "palegreen";
  return strcmp(backend, "CpuRef") == 0 ? "lightsalmon" : "lightskyblue";
}

/* Nodes are numbered from 1: a network's inputs, its layers, then its outputs. */
typedef struct drawing {
  ulna_writer *write;
  void *user;
  ulna_status status; /* the first error, after which nothing more is written */
  region scratch;
  size_t node; /* the one being drawn */
  const network *net;
  size_t *sources; /* the node that makes each tensor. Constants have none, and are not drawn */
  const network **waiting; /* each network that has been met, once */
  size_t waiting_count;
  bool *met;
} drawing;

/* For short texts alone: numbers, shapes, and the names in the table of layers. */
ULNA_PRINTF(2, 3) static void print(drawing *d, const char *format, ...) {
  char piece[512];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(piece, sizeof piece, format, args);
  va_end(args);
  if (!d->status) d->status = d->write(d->user, piece, strlen(piece));
}

/* Adds a line to a label, in which Graphviz reads backslashes and HTML's entities. */
static void draw_line(drawing *d, const char *line) {
  if (!line || !*line) return;
  const unsigned char *c = (const unsigned char *)line;
  if (strlen(line) > LONGEST_LINE) {
    print(d, "...");
    for (c += strlen(line) - LONGEST_LINE; !utf8_size(c);) c++;
  }
  for (size_t size; *c; c += MAX(size, 1)) {
    size = utf8_size(c);
    if (*c == '"' || *c == '\\') print(d, "\\%c", *c);
    else if (*c == '&') print(d, "&amp;");
    else if (!size || *c < ' ' || *c == 0x7f) print(d, "%c", size ? ' ' : '?');
    else print(d, "%.*s", (int)size, c);
  }
  print(d, "\\n");
}

static void meet(drawing *d, const network *net) {
  if (!d->met[net->index]) d->waiting[d->waiting_count++] = net;
  d->met[net->index] = true;
}

static void draw_edge(drawing *d, ulna_id id) {
  if (id == ULNA_NONE || !d->sources[id]) return;
  const tensor *t = tensor_at(d->net, id);
  print(d, "  %zu -> %zu [label=\" %s %s\"];\n", d->sources[id], d->node, ulna_type_name(t->type),
        shape_text(&t->shape).text);
}

static void draw_port(drawing *d, ulna_id id) {
  print(d, "  %zu [shape=ellipse, fillcolor=lightgrey, label=\"", ++d->node);
  draw_line(d, tensor_at(d->net, id)->name);
  print(d, "\"];\n");
}

static void draw_layer(drawing *d, size_t index) {
  const layer *l = &d->net->layers.items[index];
  print(d, "  %zu [fillcolor=%s, label=\"%s", ++d->node, colour_of(l->backend),
        layer_def_of(l->kind)->type.name);
  ulna_param param;
  for (size_t i = 0; ulna_network_layer_param(d->net, index, i, &param); i++) {
    if (param.kind == ULNA_PARAM_CHOICE && !strcmp(param.name, "op")) print(d, " %s", param.text);
    if (param.kind != ULNA_PARAM_BODY || !param.body) continue;
    print(d, "\\n%s: graph %d", param.name, (int)param.body->index);
    meet(d, param.body);
  }
  print(d, "\\n");
  draw_line(d, l->name);
  draw_line(d, l->backend);
  draw_line(d, l->fallback);
  print(d, "\"];\n");
  for (int i = 0; i < l->input_count; i++) draw_edge(d, l->inputs[i]);
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE) d->sources[l->outputs[i]] = d->node;
}

static ulna_status draw_network(drawing *d, const network *net) {
  d->net = net;
  if (!(d->sources = REGION_NEW(&d->scratch, size_t, net->tensors.count))) return out_of_memory();
  for (size_t i = 0; i < net->inputs.count; i++) {
    draw_port(d, net->inputs.items[i]);
    d->sources[net->inputs.items[i]] = d->node;
  }
  for (size_t i = 0; i < net->layers.count; i++) draw_layer(d, i);
  for (size_t i = 0; i < net->outputs.count; i++) {
    draw_port(d, net->outputs.items[i]);
    draw_edge(d, net->outputs.items[i]);
  }
  return NULL;
}

static ulna_status draw_with_bodies(drawing *d, const network *net) {
  d->waiting = REGION_NEW(&d->scratch, const network *, net->module->networks.count);
  d->met = REGION_NEW(&d->scratch, bool, net->module->networks.count);
  if (!d->waiting || !d->met) return out_of_memory();
  meet(d, net);
  print(d, "digraph model {\n  node [shape=box, style=filled];\n");
  TRY(draw_network(d, net));
  for (size_t i = 1; i < d->waiting_count; i++) {
    print(d, "subgraph cluster%zu {\n  label=\"graph %d\";\n", i, (int)d->waiting[i]->index);
    TRY(draw_network(d, d->waiting[i]));
    print(d, "}\n");
  }
  print(d, "}\n");
  return NULL;
}

ulna_status ulna_network_write_drawing(const ulna_network *net, ulna_writer *write, void *user) {
  drawing d = {
      .write = write, .user = user, .scratch = {.allocator = net->module->region.allocator}};
  ulna_status status = draw_with_bodies(&d, net);
  region_clear(&d.scratch);
  if (!d.status) return status;
  ulna_status_free(status);
  return d.status;
}

static ulna_status write_to_stream(void *stream, const void *bytes, size_t size) {
  return fwrite(bytes, 1, size, stream) == size ? NULL : system_error("writing the graph");
}

ulna_status ulna_network_draw(const ulna_network *net, FILE *stream) {
  TRY(ulna_network_write_drawing(net, write_to_stream, stream));
  return fflush(stream) ? system_error("writing the graph") : NULL;
}
