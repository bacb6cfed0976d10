#include "engine/placement/plan.h"

#include "base/size.h"
#include "base/system.h"
#include "device/loader.h"

enum {
    USUAL_CONTEXT = 32768,
    SHORTEST_USEFUL_CONTEXT = 4096, /* a context that nobody asked for shrinks to fit, down to this */
    CPU_CHUNK = 512,
    GPU_CHUNK = 4096,
    MAX_THREADS = 1024,
    MAX_SESSIONS = 1024,
    MAX_CHUNK = 65536,
    MAX_VARIANTS = 16
};

#define MEBIBYTE ((uint64_t)1 << 20)

static double gigabytes(uint64_t bytes) {
    return (double)bytes / 1e9;
}

static bool check_options(const weir_model_options *o, Error *error) {
    const struct {
        const char *name;
        uint32_t value, most;
    } limits[] = {
        {"device", o->device, WEIR_DEVICE_CUDA},        {"numerics", o->numerics, WEIR_NUMERICS_LOSSLESS},
        {"threads", o->threads, MAX_THREADS},           {"max_sessions", o->max_sessions, MAX_SESSIONS},
        {"prefill_chunk", o->prefill_chunk, MAX_CHUNK}, {"max_logit_rows", o->max_logit_rows, MAX_CHUNK},
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        if (limits[i].value > limits[i].most)
            return fail(error, ERROR_INVALID_ARGUMENT, "%s is %u, over its limit of %u", limits[i].name,
                        limits[i].value, limits[i].most);
    if (o->numerics == WEIR_NUMERICS_LOSSLESS && o->device == WEIR_DEVICE_CUDA) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the lossless route runs on the CPU only");
        return fail_remedy(error, "Leave out --lossless or --device cuda.");
    }
    return true;
}

static bool check_variant(const DeviceApi *api, const char *wanted, Error *error) {
    const char *names[MAX_VARIANTS];
    size_t count = wanted ? api->variants(names, MAX_VARIANTS) : 0;
    Buffer list = {0};
    bool found = !wanted;
    for (size_t i = 0; i < count; i++) {
        found |= strcmp(names[i], wanted) == 0;
        buffer_printf(&list, "%s%s", i ? ", " : "", names[i]);
    }
    if (!found) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the %s device has no \"%s\" kernels on this machine",
                  api->name, wanted);
        error_set_remedy(error, "Choose one of: %s.", buffer_str(&list).data);
    }
    buffer_free(&list);
    return found;
}

/* The floats that one row keeps alive at once, at the program's widest point. */
static uint64_t activation_floats(const Program *program) {
    uint64_t widest = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        uint64_t floats = program->values[op->out].selected ? 0 : 4 * (uint64_t)value_width(program, op->out);
        if (op->kind == OP_EXPERTS)
            floats += (uint64_t)value_width(program, op->in[1]) *
                      (value_width(program, op->out) + 2 * program->banks[op->experts.bank].up->outputs);
        widest = MAX(widest, floats);
    }
    return widest;
}

static uint64_t bytes_needed(const Model *model, const Plan *plan, bool gpu) {
    ProgramSizes sizes = program_sizes(&model->program);
    const DeviceConfig *c = &plan->config;
    uint64_t weights = sizes.dense_bytes + sizes.expert_bytes +
                       (gpu ? sizes.table_bytes : 0); /* a CPU reads rows on demand */
    uint64_t kv = sizes.kv_values * plan->api->kv_value_bytes * c->pages * PAGE_TOKENS;
    uint64_t floats = sizes.recurrent_floats * c->slots + activation_floats(&model->program) * c->max_rows +
                      (uint64_t)model->vocabulary * c->max_selected;
    return weights + weights / 64 + kv + floats * sizeof(float) + (gpu ? 256 : 64) * MEBIBYTE;
}

static void set_limits(const weir_model_options *o, uint32_t context, bool gpu, Plan *plan) {
    uint32_t sessions = MAX(o->max_sessions, 1), chunk = o->prefill_chunk ? o->prefill_chunk
                                                         : gpu            ? GPU_CHUNK
                                                                          : CPU_CHUNK;
    plan->prefill_chunk = MIN(chunk, context);
    plan->decode_always = o->prefill_chunk == 1 || o->numerics == WEIR_NUMERICS_REPRODUCIBLE;
    plan->config = (DeviceConfig){
        .max_rows = plan->prefill_chunk + sessions - 1, /* a chunk, beside everyone else's decode rows */
        .max_sequences = sessions,
        .max_context = context,
        .pages = ceil_div(MAX(o->kv_capacity, context), PAGE_TOKENS) * (o->kv_capacity ? 1 : sessions) + 1,
        .slots = sessions + (plan->recurrent ? sessions + 2 : 0),
        .threads = o->threads ? o->threads : system_cores(),
        .variant = o->kernels,
        .no_graph = o->no_cuda_graph,
        .log = {o->log, o->user},
    };
    uint32_t logit_rows = o->max_logit_rows ? o->max_logit_rows : DECODE_TILE;
    plan->config.max_selected = MAX(MIN(logit_rows, plan->prefill_chunk), sessions);
}

static bool plan_on(const DeviceApi *api, bool gpu, const Model *model, const weir_model_options *o,
                    Plan *plan, Error *error) {
    *plan = (Plan){.api = api};
    if (!api || !api->probe(&plan->machine, error) || !check_variant(api, o->kernels, error)) return false;
    for (uint32_t i = 0; i < model->program.state_count; i++)
        plan->recurrent |= model->program.states[i].kind == STATE_RECURRENT;

    uint64_t need;
    for (uint32_t context = MIN(o->max_context ? o->max_context : USUAL_CONTEXT, model->context);;
         context /= 2) {
        set_limits(o, context, gpu, plan);
        need = bytes_needed(model, plan, gpu);
        *(gpu ? &plan->vram_bytes : &plan->ram_bytes) = need;
        plan->host_context = o->host_context == WEIR_NONE ? 0
                             : o->host_context            ? o->host_context
                                                          : 1024 * MEBIBYTE;
        if (need <= plan->machine.free_bytes) return true;
        if (o->max_context || context / 2 < SHORTEST_USEFUL_CONTEXT) break;
    }
    error_set(error, ERROR_BUDGET_TOO_SMALL,
              "with a context of %u tokens the model needs %.1f GB of %s, and %.1f GB is free",
              plan->config.max_context, gigabytes(need), gpu ? "GPU memory" : "memory",
              gigabytes(plan->machine.free_bytes));
    error->need_bytes = need;
    return false;
}

bool plan_make(const Model *model, const weir_model_options *o, Plan *plan, Error *error) {
    Log log = {o->log, o->user};
    if (!check_options(o, error)) return false;
    if (o->max_context > model->context)
        log_line(&log, LOG_WARNING, "the context is %u tokens, not %u: the model was trained for no more",
                 model->context, o->max_context);
    if (o->numerics == WEIR_NUMERICS_LOSSLESS)
        return plan_on(reference_device(), false, model, o, plan, error);
    if (o->device != WEIR_DEVICE_CPU) {
        if (plan_on(device_plugin("cuda", error), true, model, o, plan, error)) return true;
        if (o->device == WEIR_DEVICE_CUDA) return false;
        /* A build without the plug-in is no news; a GPU that goes unused is. */
        LogLevel level = error->code == ERROR_BUDGET_TOO_SMALL ? LOG_WARNING
                         : error->code == ERROR_DEVICE         ? LOG_INFO
                                                               : LOG_DEBUG;
        log_line(&log, level, "using the CPU: %s", error->message);
    }
    return plan_on(cpu_device(), false, model, o, plan, error);
}
