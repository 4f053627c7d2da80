/* A TFLite delegate that runs a float softmax, and misbehaves on request.
 *
 * The option "mode" is one of: work, wrong, decline, refuse, crash, hang.
 * The structs declare only as much of TFLite's C layout as is used here.
 */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, FLOAT32 = 1, SOFTMAX = 25 };

typedef struct { int size; int data[1]; } Ints;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct {
  int type;
  float *data;
  Ints *dims;
  float scale;
  int32_t zero_point;
  int allocation_type;
  size_t bytes;
  void *rest[8];
} Tensor;
typedef struct Context Context;
typedef struct {
  void *init, *free, *prepare;
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int32_t builtin_code;
  const char *custom_name;
  int version;
  void *rest[8];
} Registration;
typedef struct Delegate {
  void *data;
  int (*prepare)(Context *, struct Delegate *);
  void *rest[8];
} Delegate;
struct Context {
  size_t tensor_count;
  int (*execution_plan)(Context *, Ints **);
  Tensor *tensors;
  void *unused[4];
  int (*node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const Ints *, Delegate *);
};

static char mode[16];
static int is(const char *name) { return strcmp(mode, name) == 0; }

static int invoke(Context *context, Node *node) {
  if (is("crash")) abort();
  while (is("hang")) sleep(1);
  Tensor *in = &context->tensors[node->inputs->data[0]], *out = &context->tensors[node->outputs->data[0]];
  size_t count = in->bytes / sizeof(float);
  float sum = 0;
  for (size_t n = 0; n < count; n++) sum += out->data[n] = expf(is("wrong") ? -in->data[n] : in->data[n]);
  for (size_t n = 0; n < count; n++) out->data[n] /= sum;
  return OK;
}

static int prepare(Context *context, Delegate *delegate) {
  Ints *plan;
  context->execution_plan(context, &plan);
  for (int n = 0; n < plan->size && !is("decline"); n++) {
    Ints chosen = {1, {((int *)plan->data)[n]}};
    Node *node;
    Registration *operator;
    context->node(context, chosen.data[0], &node, &operator);
    if (operator->builtin_code == SOFTMAX && context->tensors[node->inputs->data[0]].type == FLOAT32) {
      Registration kernel = {.invoke = invoke, .custom_name = "TestDelegate", .version = 1};
      return context->replace(context, kernel, &chosen, delegate);
    }
  }
  return OK;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
  for (size_t n = 0; n < count; n++)
    if (strcmp(keys[n], "mode") == 0) strncpy(mode, values[n], sizeof mode - 1);
  if (is("refuse")) {
    report("no such device");
    return NULL;
  }
  Delegate *delegate = calloc(1, sizeof *delegate);
  delegate->prepare = prepare;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
