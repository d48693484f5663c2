// A stand-in for CUPTI's trace and sampling, built against the real headers. It notes calls and checks arguments.
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_pcsampling.h>

#include <chrono>
#include <cstring>
#include <string>
#include <vector>

namespace {
const char* const kReasons[] = {"smsp__pcsamp_sample_count", "smsp__pcsamp_warps_issue_stalled_wait",
                                "smsp__pcsamp_warps_issue_stalled_wait_not_issued"};
const size_t kPlaces = 5000;  // more than one buffer holds
std::string calls, refused;
CUpti_CallbackFunc subscribed;
CUpti_PCSamplingData* left_over;
size_t given;
bool is_tracing, is_sampling, is_spent;  // after a Disable, CUPTI samples nothing more until it has been finalized
CUpti_BuffersCallbackRequestFunc lend;
CUpti_BuffersCallbackCompleteFunc give_back;
std::vector<CUpti_ActivityKernel9> traced;

CUptiResult note(const char* call, bool is_valid = true) {
  calls += std::string(call) + " ";
  return refused == call ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : is_valid ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

void fill(CUpti_PCSamplingData* data, size_t end) {
  if (is_spent) end = given;
  data->totalSamples = 100, data->droppedSamples = refused == "drop" ? 60 : 7;
  data->hardwareBufferFull = refused == "overflow";
  for (data->totalNumPcs = 0; data->totalNumPcs < data->collectNumPcs && given < end; ++given) {
    CUpti_PCSamplingPCData& place = data->pPcData[data->totalNumPcs++];
    place.cubinCrc = 'c', place.pcOffset = 16 * given, place.functionName = const_cast<char*>("kernel");
    place.stallReasonCount = 3;
    for (uint32_t at = 0; at < 3; ++at) place.stallReason[at] = {10 + at, 7 + at};
  }
  data->remainingNumPcs = end - given + (refused == "endless");
}
}  // namespace

extern "C" {
const char* calls_made() { return calls.c_str(); }
void reset(const char* refuse) { calls = "", refused = refuse; }
void launch(int blocks) {
  note("launch");
  if (is_tracing) {
    CUpti_ActivityKernel9& kernel = traced.emplace_back();
    kernel.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, kernel.name = "kernel", kernel.start = 1, kernel.end = 1001;
    kernel.gridX = blocks, kernel.gridY = kernel.gridZ = 1;
  }
  if (!is_sampling) return;
  CUpti_ModuleResourceData module{1, 6, "c\0ubin"};
  CUpti_ResourceData resource{};
  subscribed(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_STREAM_CREATED, &resource);
  resource.resourceDescriptor = &module;
  subscribed(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED, &resource);
}

void load_module(uint32_t id, const char* cubin) {
  CUpti_ModuleResourceData module{id, strlen(cubin), cubin};
  CUpti_ResourceData resource{};
  resource.resourceDescriptor = &module;
  subscribed(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &resource);
}

CUptiResult cuptiGetResultString(CUptiResult, const char** text) { return *text = "refused", CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return lend = request, give_back = complete, note("attach");
}
CUptiResult cuptiFinalize() { return is_spent = false, given = 0, note("detach"); }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return is_tracing = true, CUPTI_SUCCESS; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind) { return is_tracing = false, CUPTI_SUCCESS; }
CUptiResult cuptiGetDeviceId(CUcontext, uint32_t*) { return CUPTI_SUCCESS; }
CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream, uint8_t, uint32_t*) { return CUPTI_SUCCESS; }
CUptiResult cuptiGetTimestamp(uint64_t* now) {
  return *now = std::chrono::steady_clock::now().time_since_epoch().count(), CUPTI_SUCCESS;
}
CUptiResult cuptiActivityFlushAll(uint32_t) {
  for (const CUpti_ActivityKernel9& kernel : traced) {
    uint8_t* buffer;
    size_t size, most;
    lend(&buffer, &size, &most), memcpy(buffer, &kernel, sizeof kernel);
    give_back(nullptr, 0, buffer, size, sizeof kernel);
  }
  return traced.clear(), CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t, CUpti_Activity** record) {
  if (*record) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  return *record = reinterpret_cast<CUpti_Activity*>(buffer), CUPTI_SUCCESS;
}
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void*) {
  subscribed = callback, *handle = reinterpret_cast<CUpti_SubscriberHandle>(&calls);
  return note("subscribe");
}
CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  return note("listen", on && static_cast<void*>(handle) == &calls && domain == CUPTI_CB_DOMAIN_RESOURCE);
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return note("unsubscribe"); }
CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* params) { return note("enable", params->ctx); }
CUptiResult cuptiPCSamplingStart(CUpti_PCSamplingStartParams*) { return is_sampling = true, note("start"); }
CUptiResult cuptiPCSamplingStop(CUpti_PCSamplingStopParams*) { return is_sampling = false, note("stop"); }
CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams* params) {
  return *params->numStallReasons = refused == "reasons" ? 0 : 3, CUPTI_SUCCESS;
}
CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* params) {
  for (size_t at = 0; at < params->numStallReasons; ++at)
    params->stallReasonIndex[at] = 10 + at, strcpy(params->stallReasons[at], kReasons[at]);
  return CUPTI_SUCCESS;
}
CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams* params) {
  auto* set = params->pPCSamplingConfigurationInfo;
  left_over = static_cast<CUpti_PCSamplingData*>(set[4].attributeData.samplingDataBufferData.samplingDataBuffer);
  return note("configure", params->numAttributes == 6 && set[0].attributeData.samplingPeriodData.samplingPeriod == 11 &&
                               set[1].attributeData.stallReasonData.stallReasonCount == 3 &&
                               set[1].attributeData.stallReasonData.pStallReasonIndex[2] == 12 &&
                               left_over->size == sizeof *left_over);
}
CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* params) {
  fill(static_cast<CUpti_PCSamplingData*>(params->pcSamplingData), kPlaces - 1);
  return params->pcSamplingData == left_over ? CUPTI_ERROR_INVALID_PARAMETER : CUPTI_SUCCESS;
}
CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams*) {
  if (left_over) fill(left_over, kPlaces);
  return left_over = nullptr, is_sampling = false, is_spent = true, note("disable");
}
CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams* params) {
  return params->cubinCrc = *static_cast<const char*>(params->cubin), CUPTI_SUCCESS;
}
}
