#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/utf8.h"
#include "cli/cli.h"

enum { TEXT_LIMIT = 1 << 30 };

/* The first of two variables that is set and not empty. */
static const char *variable(const char *name, const char *other_name) {
    const char *value = getenv(name);
    if (value && value[0]) return value;
    return other_name ? variable(other_name, NULL) : NULL;
}

/* Joins two parts of a path, expanding a leading ~ as Hugging Face's tools do. NULL if `start` is. */
static const char *join(char path[PATH_MAX], const char *start, const char *rest) {
    const char *home = variable("HOME", NULL);
    bool from_home = start && home && start[0] == '~' && (start[1] == '/' || !start[1]);
    if (!start ||
        snprintf(path, PATH_MAX, "%s%s%s", from_home ? home : "", start + from_home, rest) >= PATH_MAX)
        return NULL;
    return path;
}

static const char *saved_token(const char *path) {
    static char token[1024];
    Buffer text = {0};
    Error ignored; /* most users have none */
    if (path && file_read_all(path, sizeof token - 1, &text, &ignored)) {
        Str trimmed = str_trim(buffer_str(&text));
        memcpy(token, trimmed.data, trimmed.size);
    }
    buffer_free(&text);
    return token;
}

static bool is_true(const char *value) {
    return value && (!strcmp(value, "1") || !strcasecmp(value, "true") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "on"));
}

const weir_store_options *store_from_environment(void) {
    static weir_store_options store = {sizeof store, .progress = console_progress, .log = console_log};
    static char cache[PATH_MAX];
    char home_path[PATH_MAX], token_path[PATH_MAX];
    const char *home = join(home_path, variable("HF_HOME", NULL), "");
    if (!home) home = join(home_path, variable("XDG_CACHE_HOME", NULL), "/huggingface");
    if (!home) home = join(home_path, variable("HOME", NULL), "/.cache/huggingface");

    store.cache = join(cache, variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "");
    if (!store.cache) store.cache = join(cache, home, "/hub");
    const char *token_file = join(token_path, variable("HF_TOKEN_PATH", NULL), "");
    store.token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (!store.token) store.token = saved_token(token_file ? token_file : join(token_path, home, "/token"));
    store.endpoint = variable("HF_ENDPOINT", NULL);
    store.ca_file = variable("SSL_CERT_FILE", "CURL_CA_BUNDLE");
    store.offline = is_true(variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    return &store;
}

/* The library's zero is the default, so a zero that was asked for has another spelling. */
static uint64_t amount(const Setting *setting, uint64_t unit) {
    return setting->given && setting->integer == 0 ? WEIR_NONE : setting->integer * unit;
}

static uint64_t mebibytes(const Setting *setting) {
    return amount(setting, 1 << 20);
}

/* A command that lacks a feature's options has no use for it, and it would only take memory. */
static bool takes(const Call *call, OptionId option) {
    return options[option].commands >> call->command & 1;
}

weir_model_options model_options(const Call *call) {
    const Setting *s = call->settings;
    return (weir_model_options){
        .size = sizeof(weir_model_options),
        .store = store_from_environment(),
        .file = s[OPTION_FILE].text,
        .log = console_log,
        .device = (weir_device)s[OPTION_DEVICE].integer,
        .numerics = s[OPTION_LOSSLESS].on       ? WEIR_NUMERICS_LOSSLESS
                    : s[OPTION_REPRODUCIBLE].on ? WEIR_NUMERICS_REPRODUCIBLE
                                                : WEIR_NUMERICS_FAST,
        .threads = s[OPTION_THREADS].integer,
        .max_context = s[OPTION_MAX_CONTEXT].integer,
        .prefill_chunk = s[OPTION_PREFILL_CHUNK].integer,
        .kernels = s[OPTION_KERNELS].text,
        .no_cuda_graph = s[OPTION_NO_CUDA_GRAPH].on,
        .max_sessions = s[OPTION_MAX_CONCURRENCY].integer,
        .ram = s[OPTION_RAM].integer,
        .vram = s[OPTION_VRAM].integer,
        .ram_headroom = mebibytes(&s[OPTION_RAM_HEADROOM_MIB]),
        .vram_headroom = mebibytes(&s[OPTION_VRAM_HEADROOM_MIB]),
        .expert_ram = mebibytes(&s[OPTION_EXPERT_RAM_MIB]),
        .expert_pin = mebibytes(&s[OPTION_EXPERT_PIN_MIB]),
        .cpu_expert_layers = s[OPTION_CPU_MOE].on ? UINT32_MAX : s[OPTION_N_CPU_MOE].integer,
        .io = (weir_io)s[OPTION_IO].integer,
        .expert_state = s[OPTION_EXPERT_STATE].text,
        .ngram_volume = s[OPTION_NGRAM_VOLUME].text,
        .ngram_residency = (weir_residency)s[OPTION_NGRAM_RESIDENCY].integer,
        .diffusion_steps = s[OPTION_DIFFUSION_STEPS].integer,
        .diffusion_sight = (weir_diffusion_sight)s[OPTION_DIFFUSION_SIGHT].integer,
        .layer_split = s[OPTION_LAYER_SPLIT].integer,
        .tensor_parallel = s[OPTION_TP].integer,
        .ranks = job_ranks,
        .gpus = s[OPTION_GPUS].text,
        .mmproj = s[OPTION_MMPROJ].text,
        .media_live = mebibytes(&s[OPTION_MEDIA_LIVE_MIB]),
        .image_max_tokens = s[OPTION_IMAGE_MAX_TOKENS].integer,
        .vision =
            s[OPTION_VISION].on || s[OPTION_IMAGE].given || s[OPTION_VIDEO].given || s[OPTION_AUDIO].given,
        .kv_capacity = s[OPTION_KV_CAPACITY].integer,
        .host_context =
            takes(call, OPTION_HOST_CONTEXT_MIB) ? mebibytes(&s[OPTION_HOST_CONTEXT_MIB]) : WEIR_NONE,
        .prefix_cache_file = s[OPTION_PREFIX_CACHE_FILE].text,
        .spec = takes(call, OPTION_SPEC) ? (weir_spec)s[OPTION_SPEC].integer : WEIR_SPEC_NONE,
        .lm_head_draft = s[OPTION_LM_HEAD_DRAFT].on,
        .draft_model = s[OPTION_DRAFT_MODEL].text,
        .draft_tokens = s[OPTION_DRAFT_TOKENS].integer,
        .ngram_draft_tokens = amount(&s[OPTION_NGRAM_DRAFT_TOKENS], 1),
        .ngram_min_match = s[OPTION_NGRAM_MIN_MATCH].integer,
        .kv_dtype = (weir_kv_dtype)s[OPTION_KV_DTYPE].integer,
        .rope_yarn_factor = (float)s[OPTION_ROPE_YARN_FACTOR].number,
    };
}

int open_model(const Call *call, weir_model_options chosen, weir_model **model) {
    Buffer template = {0};
    int status = read_chat_template(call, &template);
    chosen.chat_template = (weir_text){template.data, template.size};
    if (!status) console_status("Loading %s", call->model);
    if (!status && weir_model_open(call->model, &chosen, model) != WEIR_OK) status = report_library_error();
    console_clear_status();
    buffer_free(&template);
    return status;
}

bool read_bytes(const char *path, Buffer *bytes, Error *error) {
    if (strcmp(path, "-") == 0) return file_read_stream(0, "standard input", TEXT_LIMIT, bytes, error);
    return file_read_all(path, TEXT_LIMIT, bytes, error);
}

bool read_text(const char *path, Buffer *text, Error *error) {
    if (!read_bytes(path, text, error)) return false;
    Str all = buffer_str(text);
    size_t valid = utf8_valid_size(all);
    if (valid < all.size) {
        const char *name = strcmp(path, "-") == 0 ? "standard input" : path;
        if (str_starts(all, STR("\xFF\xFE")) || str_starts(all, STR("\xFE\xFF")))
            error_set(error, ERROR_INVALID_ARGUMENT, "%s is UTF-16", name);
        else
            error_set(error, ERROR_INVALID_ARGUMENT, "%s is not UTF-8 at byte %zu", name, valid);
        return fail_remedy(error, "Save it as UTF-8 text.");
    }
    size_t kept = 0;
    for (size_t at = all.size - utf8_without_mark(all).size; at < all.size; at++)
        if (!str_starts(str_slice(all, at, all.size), STR("\r\n"))) text->data[kept++] = all.data[at];
    buffer_truncate(text, kept);
    return true;
}

int tokenize_plain(const weir_model *model, Str text, int32_t **tokens, size_t *count) {
    int32_t *own, first = weir_model_get_info(model)->first_token;
    size_t own_count;
    if (weir_tokenize(model, (weir_text){text.data, text.size}, &own, &own_count) != WEIR_OK)
        return report_library_error();
    bool add_first = first >= 0 && (own_count == 0 || own[0] != first);
    *count = own_count + add_first;
    *tokens = mem_alloc(*count + 1, sizeof **tokens);
    if (*tokens) (*tokens)[0] = first;
    if (*tokens && own_count) memcpy(*tokens + add_first, own, own_count * sizeof *own);
    weir_free(own);
    return *tokens ? EXIT_SUCCESS : report_out_of_memory();
}
