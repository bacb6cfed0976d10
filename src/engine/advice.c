#include "engine/advice.h"

#include <math.h>

#include "base/size.h"

static const char top_k_key[] = "general.sampling.top_k";

static const struct {
    const char *gguf, *hf;
    size_t offset;
} fields[] = {
    {"general.sampling.temp", "temperature", offsetof(Sampling, temperature)},
    {"general.sampling.top_p", "top_p", offsetof(Sampling, top_p)},
    {"general.sampling.min_p", "min_p", offsetof(Sampling, min_p)},
    {"general.sampling.penalty_repeat", "repetition_penalty", offsetof(Sampling, repeat_penalty)},
    {"general.sampling.penalty_present", "presence_penalty", offsetof(Sampling, presence_penalty)},
    {"general.sampling.penalty_freq", "frequency_penalty", offsetof(Sampling, frequency_penalty)},
};

bool advice_read(const Checkpoint *checkpoint, const Family *family, const Log *log, Sampling *sampling,
                 Error *error) {
    bool gguf = checkpoint->kind == CHECKPOINT_GGUF;
    Arena arena = {0};
    const Json *stated = checkpoint->settings;
    bool ok = gguf || checkpoint_side_json(checkpoint, "generation_config.json", &arena, &stated, error);

    Sampling usual = {.temperature = family->sampling.temperature,
                      .top_k = family->sampling.top_k,
                      .top_p = family->sampling.top_p,
                      .repeat_penalty = 1};
    *sampling = usual;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        float *field = (float *)((char *)sampling + fields[i].offset);
        *field = (float)fmax(
            fmin(json_number(json_get(stated, gguf ? fields[i].gguf : fields[i].hf), *field), 1e9), -1e9);
    }
    int64_t top_k = json_int(json_get(stated, gguf ? top_k_key : "top_k"), usual.top_k);
    sampling->top_k = top_k < 0 || top_k > INT32_MAX ? 0 : (uint32_t)top_k;
    if (!json_bool(json_get(stated, "do_sample"), true)) sampling->temperature = 0;

    Error problem;
    if (!sampling_check(sampling, &problem)) {
        log_line(log, LOG_WARNING, "ignoring the model's sampling settings: %s", problem.message);
        *sampling = usual;
    }
    arena_free(&arena);
    return ok;
}

void advice_export(const Sampling *sampling, GgufHeader *header) {
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        gguf_put_f32(header, fields[i].gguf, *(const float *)((const char *)sampling + fields[i].offset));
    gguf_put_u32(header, top_k_key, sampling->top_k);
}
