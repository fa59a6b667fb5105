/* A small ONNXIFI backend: float Add, Mul, Neg and Relu on equal shapes.
 * -DFAULT_CRASH, _HANG, _STALL, _SILENT and _INCOMPLETE make it misbehave. It aborts when released out of order. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, FALLBACK = 1, UNSUPPORTED_OPERATOR = 0x203, UNIDENTIFIED_NAME = 0x301, MOST = 64, NAME = 96 };
typedef struct { int32_t tag; const char *name; uint64_t type, memory; uint32_t rank; const uint64_t *shape; uint64_t buffer; } Tensor;
typedef struct { int32_t tag; uint64_t type; void *event; } Fence;
typedef struct { const uint8_t *at, *end; } Bytes;
typedef struct { char op[NAME], in[2][NAME], out[NAME]; } Node;
typedef struct { char name[NAME]; float *data; size_t size; } Slot;
typedef struct { Node nodes[MOST]; Slot slots[4 * MOST]; int node_count, slot_count, weight_count; } Graph;
typedef struct Event { int signalled; Graph *graph; struct Event *then; } Event;

static int backends, graphs, events;

static uint64_t varint(Bytes *b) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    value |= (uint64_t)(*b->at & 127) << shift;
    if (*b->at++ < 128) return value;
  }
}

/* The number of the next length-delimited field, or 0 at the end. */
static int next(Bytes *b, Bytes *payload) {
  while (b->at < b->end) {
    uint64_t tag = varint(b), value = varint(b);
    if ((tag & 7) != 2) continue;
    *payload = (Bytes){b->at, b->at + value};
    b->at += value;
    return tag >> 3;
  }
  return 0;
}

static int parse(const void *model, size_t size, Graph *graph) {
  Bytes whole = {model, (const uint8_t *)model + size}, body, node, text;
  for (int field; (field = next(&whole, &body));)
    for (int part; field == 7 && (part = next(&body, &node));) {
      if (part != 1) continue;
      Node *n = &graph->nodes[graph->node_count++];
      for (int key, inputs = 0; (key = next(&node, &text));) {
        char *to = key == 4 ? n->op : key == 2 ? n->out : key == 1 && inputs < 2 ? n->in[inputs++] : NULL;
        if (to) memcpy(to, text.at, text.end - text.at);
      }
      if (strcmp(n->op, "Add") && strcmp(n->op, "Mul") && strcmp(n->op, "Neg") && strcmp(n->op, "Relu")) return UNSUPPORTED_OPERATOR;
    }
  return OK;
}

static Slot *find(Graph *graph, const char *name) {
  for (Slot *slot = graph->slots; slot < graph->slots + graph->slot_count; slot++)
    if (!strcmp(slot->name, name)) return slot;
  return NULL;
}

static Slot *add(Graph *graph, const char *name, float *data, size_t size) {
  Slot *slot = &graph->slots[graph->slot_count++];
  strcpy(slot->name, name);
  slot->data = data, slot->size = size;
  return slot;
}

static void bind(Graph *graph, uint32_t count, const Tensor *tensors) {
  for (const Tensor *t = tensors; t < tensors + count; t++) {
    size_t size = 1;
    if (t->tag != 0x43DFBF69 || t->type != 1) abort();
    for (uint32_t axis = 0; axis < t->rank; axis++) size *= t->shape[axis];
    add(graph, t->name, (float *)t->buffer, size);
  }
}

static void compute(Graph *graph) {
  for (Node *n = graph->nodes; n < graph->nodes + graph->node_count; n++) {
    Slot *a = find(graph, n->in[0]), *b = find(graph, n->in[1]), *y = find(graph, n->out);
    if (!y) y = add(graph, n->out, malloc(4 * a->size), a->size);
    for (size_t i = 0; i < y->size; i++) {
      float x = a->data[i], other = b ? b->data[i % b->size] : 0;
      y->data[i] = *n->op == 'A' ? x + other : *n->op == 'M' ? x * other : *n->op == 'N' ? -x : x > 0 ? x : 0;
    }
  }
}

int32_t onnxGetBackendIDs(void **ids, size_t *count) {
  int room = ids && *count;
  *count = 1;
  if (room) ids[0] = &backends;
  return room ? OK : FALLBACK;
}
int32_t onnxReleaseBackendID(void *id) { if (backends) abort(); return OK; }
int32_t onnxGetBackendInfo(void *id, int32_t key, void *value, size_t *size) {
  if (key == 6) *(uint64_t *)value = 0x08, *size = 8;
  else *size = strlen(strcpy(value, key == 1 ? "Tiny" : key == 2 ? "convert" : key == 3 ? "1.0" : "")) + 1;
  return OK;
}
int32_t onnxGetBackendCompatibility(void *id, size_t size, const void *model) { return parse(model, size, &(Graph){0}); }
int32_t onnxInitBackend(void *id, const uint64_t *properties, void **backend) { *backend = id, backends++; return OK; }
int32_t onnxReleaseBackend(void *backend) { if (graphs || events) abort(); backends--; return OK; }
int32_t onnxInitEvent(void *backend, void **event) { *event = calloc(1, sizeof(Event)), events++; return OK; }
int32_t onnxSignalEvent(Event *event) {
  event->signalled = 1;
#if defined FAULT_CRASH
  abort();
#elif defined FAULT_HANG
  sleep(600);
#elif defined FAULT_STALL
  return OK;
#elif !defined FAULT_SILENT
  compute(event->graph);
#endif
  event->then->signalled = 1;
  return OK;
}
int32_t onnxGetEventState(Event *event, int32_t *state) { *state = event->signalled ? 0x3395 : 0x16BD; return OK; }
#ifndef FAULT_INCOMPLETE
int32_t onnxWaitEvent(Event *event) { return OK; }
#endif
int32_t onnxReleaseEvent(Event *event) { free(event), events--; return OK; }
int32_t onnxInitGraph(void *backend, const uint64_t *properties, size_t size, const void *model, uint32_t count, const Tensor *weights, Graph **graph) {
  *graph = calloc(1, sizeof(Graph)), graphs++;
  bind(*graph, count, weights);
  (*graph)->weight_count = count;
  return parse(model, size, *graph);
}
int32_t onnxSetGraphIO(Graph *graph, uint32_t input_count, const Tensor *inputs, uint32_t output_count, const Tensor *outputs) {
  graph->slot_count = graph->weight_count;
  bind(graph, input_count, inputs);
  bind(graph, output_count, outputs);
  return find(graph, graph->nodes[0].in[0]) ? OK : UNIDENTIFIED_NAME;
}
int32_t onnxRunGraph(Graph *graph, const Fence *input, Fence *output) {
  Event *start = input->event;
  if (input->tag != 0x23E08AAB) abort();
  onnxInitEvent(NULL, &output->event);
  start->graph = graph, start->then = output->event;
  return OK;
}
int32_t onnxReleaseGraph(Graph *graph) { free(graph), graphs--; return OK; }
