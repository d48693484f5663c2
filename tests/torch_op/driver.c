// A driver with two H100s that run nothing. It keeps the last launch, and refuses what cuda.h says that a driver does.
#include <cuda.h>
#include <stdint.h>
#include <string.h>

#define FIRST_CONTEXT 0x100
int capturing, modules_loaded, launch_status, sizes[16];
__thread struct {
  uint64_t context, stream, blocks, threads, shared, cluster, overlap;
  unsigned char arguments[4096];
} last;
static __thread uint64_t contexts[8];
static __thread int depth, mode;
uint64_t last_node;  // `capturing` is the capture's id, and each launch makes a node

void* last_launch() { return &last; }
int thread_state() { return depth * 10 + mode; }

static int succeed() { return 0; }
static int version(int* level) { return *level = CUDA_VERSION, 0; }
static int count(int* devices) { return *devices = 2, 0; }
static int device(int* handle, int index) { return *handle = index, 0; }
static int text(char* name) { return *name = 0, 0; }
static int retain(uint64_t* context, int device) { return *context = FIRST_CONTEXT + device, 0; }
static int push(uint64_t context) { return contexts[++depth] = context, 0; }
static int pop(uint64_t* context) { return *context = contexts[depth--], 0; }
static int current(uint64_t* context) { return *context = contexts[depth], 0; }
static int function(uint64_t* handle, uint64_t module) { return *handle = module, 0; }
static int clusters(int* most, void* function, CUlaunchConfig* config) { return *most = 120 / config->gridDimX, 0; }

static int exchange(int* other) {
  const int before = mode;
  return mode = *other, *other = before, 0;
}

static int is_capturing(uint64_t stream, int* status) { return *status = capturing > 0, 0; }

static int capture_info(uint64_t stream, int* status, uint64_t* id, uint64_t* graph, uint64_t** nodes,
                        CUgraphEdgeData** edges, size_t* count) {
  static CUgraphEdgeData edge;
  if (CUDA_VERSION < 13000) count = (size_t*)edges;
  else *edges = &edge;
  return *id = capturing, *nodes = &last_node, *count = 1, is_capturing(stream, status);
}

static int attribute(int* value, CUdevice_attribute name) {
  *value = name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? 9
           : name == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 132
           : name == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 232448
                                                                           : 0;
  return 0;
}

// A module's handle, and its function's, is the context that it was loaded in.
static int load(uint64_t* module, const char* image) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  if (capturing && mode != CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (memcmp(image, "\177ELF", 4)) return CUDA_ERROR_INVALID_IMAGE;
  return ++modules_loaded, *module = contexts[depth], 0;
}

static int replace(uint64_t* map, uint64_t address) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  if ((uintptr_t)map % 64 || address % 16 || !address) return CUDA_ERROR_INVALID_VALUE;
  return *map = address, 0;
}

static int encode(uint64_t* map, int type, int rank, uint64_t address, uint64_t* sides, uint64_t* pitch, unsigned* box,
                  unsigned* steps, int interleave, int swizzle, int promotion, int fill) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  if (address % 16 || *pitch % 16 || !sides[0] || !sides[1] || box[0] - 1 > 255 || box[1] - 1 > 255) return 1;
  const uint64_t words[16] = {address, type,     rank,       sides[0], sides[1],  *pitch, box[0],
                              box[1],  steps[0], interleave, swizzle,  promotion, fill};
  return memcpy(map, words, sizeof words), 0;
}

static int launch(CUlaunchConfig* config, uint64_t function, void** arguments) {
  if (function != contexts[depth]) return CUDA_ERROR_INVALID_HANDLE;
  last.context = function, last.stream = (uint64_t)config->hStream, last.shared = config->sharedMemBytes;
  last.blocks = config->gridDimX, last.threads = config->blockDimX, last.cluster = last.overlap = 0;
  for (CUlaunchAttribute* one = config->attrs; one < config->attrs + config->numAttrs; ++one) {
    *(one->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ? &last.cluster : &last.overlap) = one->value.clusterDim.x;
  }
  for (int i = 0, at = 0; sizes[i]; at += sizes[i++]) memcpy(last.arguments + at, arguments[i], sizes[i]);
  return ++last_node, launch_status;
}

CUresult cuGetProcAddress_v2(const char* name, void** found, int level, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  const struct { const char* name; void* function; } known[] = {
      {"cuDriverGetVersion", version}, {"cuDeviceGetCount", count}, {"cuDeviceGet", device},
      {"cuDeviceGetName", text}, {"cuDeviceGetPCIBusId", text}, {"cuDeviceGetAttribute", attribute},
      {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxPushCurrent", push}, {"cuCtxPopCurrent", pop},
      {"cuCtxGetCurrent", current}, {"cuThreadExchangeStreamCaptureMode", exchange}, {"cuModuleLoadData", load},
      {"cuModuleGetFunction", function}, {"cuOccupancyMaxActiveClusters", clusters},
      {"cuTensorMapEncodeTiled", encode}, {"cuTensorMapReplaceAddress", replace}, {"cuLaunchKernelEx", launch},
      {"cuStreamIsCapturing", is_capturing}, {"cuStreamGetCaptureInfo", capture_info},
  };
  *found = succeed;
  for (int i = 0; i < sizeof known / sizeof *known; ++i) {
    if (!strcmp(name, known[i].name)) *found = known[i].function;
  }
  return 0;
}
