/* The registry of towers, and the checks that come before and after any of them. */
#include <math.h>

#include "base/size.h"
#include "models/towers/parts.h"

/* Attention costs the square of an image's size, and the published limit is four times this. */
enum { USUAL_MOST_TOKENS = 4096 };

typedef struct TowerKind {
    Sense sense;
    const char *projector;   /* GGUF's name */
    const char *model_types; /* config.json's names, each before a space */
    const char *text;        /* what the text model's architecture starts with */
    void (*build)(Mason *m);
    const MarkerNames *markers;
    TowerStyle style;
} TowerKind;

static const MarkerNames qwen = {"<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"},
                         minicpm = {"<|image_pad|>", "<|video_pad|>", "<image>",
                                    "</image>",      "<slice>",       "</slice>"},
                         gemma = {"<|image|>", "<|video|>", "<|image>", "<image|>"},
                         gemma_sound = {"<|audio|>", NULL, "<|audio>", "<audio|>"},
                         glm = {"<|image|>", NULL, "<|begin_of_image|>", "<|end_of_image|>"},
                         deepseek = {"<｜deepseek_image｜>"},
                         pixtral = {"[IMG]", .close = "[IMG_END]", .line_end = "[IMG_BREAK]"},
                         muse = {"<|patch|>", NULL, "<|image_start|>", "<|image_end|>"},
                         omni = {"<image>", NULL, "<img>", "</img>"},
                         omni_sound = {"<so_embedding>", NULL, "<so_start>", "<so_end>"};

/* The architecture of a GGUF that holds a folder's tower as it is, with its settings after the prefix. */
#define COMPANION "deepseek41_vision"
#define COMPANION_PREFIX "deepseek41.vision."

#define OMNI_TYPES "NemotronH_Nano_Omni_Reasoning_V3 nemotron_h_omni "

static const TowerKind kinds[] = {
    {SENSE_SIGHT, "qwen3vl_merger", "qwen3_5 qwen3_5_moe ", "qwen35", build_qwen_tower, &qwen, STYLE_GRID},
    {SENSE_SIGHT, "qwen3vl_merger", "qwen3_vl qwen3_vl_moe ", "qwen3vl", build_qwen_tower, &qwen, STYLE_GRID},
    {SENSE_SIGHT, "qwen3vl_merger", "qwen4_exp ", "qwen4exp", build_qwen_tower, &qwen, STYLE_GRID},
    {SENSE_SIGHT, "minicpmv4_6", "minicpmv4_6 ", "qwen35", build_minicpm_tower, &minicpm, STYLE_SLICES},
    {SENSE_SIGHT, "minicpmv4_7", "minicpmv4_7 ", "qwen35", build_minicpm_tower, &minicpm, STYLE_CANVAS},
    {SENSE_SIGHT, "gemma4v", "gemma4 ", "gemma4", build_gemma_sight, &gemma, STYLE_FILLED},
    {SENSE_SIGHT, "gemma4v", "diffusion_gemma ", "diffusion", build_gemma_sight, &gemma, STYLE_FILLED},
    {SENSE_SIGHT, "gemma4uv", "gemma4_unified ", "gemma4", build_gemma_unified_sight, &gemma, STYLE_FILLED},
    {SENSE_SIGHT, "glm5v", "glm5_next ", "glm5", build_glm_tower, &glm, STYLE_PADDED},
    {SENSE_SIGHT, "glm5next", "", "glm5", build_glm_tower, &glm, STYLE_PADDED},
    {SENSE_SIGHT, "deepseek41v", "deepseek_v41 " COMPANION " ", "deepseek41", build_deepseek_tower, &deepseek,
     STYLE_CENTRED},
    {SENSE_SIGHT, "pixtral", "mistral3 ", "mistral3", build_pixtral_tower, &pixtral, STYLE_BOXED},
    {SENSE_SIGHT, "muse-glimmer", "muse_glimmer ", "muse-glimmer", build_muse_tower, &muse, STYLE_NEAREST},
    {SENSE_SIGHT, "nemotron_v2_vl", OMNI_TYPES, "nemotron_h", build_radio_tower, &omni, STYLE_COUNTED},
    {SENSE_HEARING, "gemma4a", "gemma4 ", "gemma4", build_gemma_hearing, &gemma_sound},
    {SENSE_HEARING, "gemma4ua", "gemma4_unified ", "gemma4", build_gemma_unified_hearing, &gemma_sound},
    {SENSE_HEARING, "parakeet", OMNI_TYPES, "nemotron_h", build_parakeet_tower, &omni_sound},
};

/* Where a checkpoint keeps the tower of each sense. */
static const struct Scope {
    const char *noun;
    Family gguf;
    const char *projector_key, *config_keys[2];
    const char *modules[8]; /* a folder's tensors have one of these in their names */
} scopes[SENSE_COUNT] = {
    {"vision",
     {"clip.vision"},
     "clip.vision.projector_type",
     {"vision_config", "vision_config"},
     {"visual.", "vision_", "merger.", "vision.", "aligner.", "multi_modal_projector.", "mlp1."}},
    {"audio",
     {"clip.audio"},
     "clip.audio.projector_type",
     {"audio_config", "sound_config"},
     {"audio_tower.", "embed_audio.", "sound_"}},
};

static bool serves(const TowerKind *kind, const Model *text, Sense sense) {
    return kind->sense == sense && str_starts(str_from(text->family->architecture), str_from(kind->text));
}

bool tower_could_serve(const Model *text, Sense sense) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (serves(&kinds[i], text, sense)) return true;
    return false;
}

static bool kind_is(const TowerKind *kind, bool gguf, Str name) {
    if (gguf) return str_is(name, kind->projector);
    for (const char *type = kind->model_types; *type; type += strcspn(type, " ") + 1)
        if (str_equal(name, (Str){type, strcspn(type, " ")})) return true;
    return false;
}

static const TowerKind *find_kind(const Mason *m, Error *error) {
    const Loader *loader = &m->loader;
    Sense sense = m->tower->sense;
    const Json *settings = loader->checkpoint->settings;
    const Json *name = json_get(settings, loader->gguf ? scopes[sense].projector_key : "model_type");
    if (!loader->gguf && !name) name = json_get(settings, "general.architecture");
    bool absent = !loader->config;
    if (loader->gguf && !name) {
        name = json_get(settings, "clip.projector_type");
        absent = sense == SENSE_HEARING ? !json_bool(json_get(settings, "clip.has_audio_encoder"), false)
                                        : json_get(settings, scopes[SENSE_HEARING].projector_key) != NULL;
    }
    for (const TowerKind *kind = kinds; !absent && kind < kinds + COUNT_OF(kinds); kind++)
        if (kind_is(kind, loader->gguf, json_str(name)) && serves(kind, m->text, sense)) return kind;
    if (absent)
        error_set(error, ERROR_NOT_FOUND, "it has no %s tower", scopes[sense].noun);
    else if (!name)
        error_set(error, ERROR_BAD_MODEL, "it is not an mmproj file");
    else
        error_set(error, ERROR_UNSUPPORTED, "Weir cannot run the %s tower \"%.*s\" with a %s model",
                  scopes[sense].noun, STR_ARG(json_str(name)), m->text->family->architecture);
    return NULL;
}

/* Newer folders keep all processors in one file. */
static bool read_processor(const Checkpoint *checkpoint, const char *member, const char *own_file,
                           Arena *arena, const Json **processor, Error *error) {
    if (!checkpoint_side_json(checkpoint, "processor_config.json", arena, processor, error)) return false;
    *processor = json_get(*processor, member);
    return *processor || checkpoint_side_json(checkpoint, own_file, arena, processor, error);
}

static void read_colours(Mason *m, const Json *processor, const char *key, const char *older_key,
                         float *out) {
    const Json *list = m->loader.gguf ? setting(&m->loader, (Key){key}) : json_get(processor, key);
    if (!list) list = json_get(processor, older_key);
    for (size_t i = 0; i < 3; i++) {
        double value = json_number(json_is(list, JSON_ARRAY) ? json_at(list, i) : list, list ? NAN : 0.5);
        if (fabs(value) < 1e6)
            out[i] = (float)value;
        else
            builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "its %s is not three numbers", key);
    }
}

static void read_normalisation(Mason *m, const Json *processor, Processing *p) {
    read_colours(m, processor, "image_mean", "norm_mean", p->mean);
    read_colours(m, processor, "image_std", "norm_std", p->deviation);
    if (p->deviation[0] * p->deviation[1] * p->deviation[2] == 0)
        builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "its image_std is zero");
}

static bool mentions_any(Str name, const char *const *parts) {
    for (; *parts; parts++)
        if (strstr(name.data, *parts)) return true;
    return false;
}

static bool belongs_to_tower(const Mason *m, Str name) {
    /* Tables that Weir computes, and what serves only training or a mode that it has no use for. */
    static const char *const needless[] = {
        "vit_merger.",    "tok_embd_sep", "rotary",        "img_break", "input_conditioner",   "summary_idxs",
        "video_embedder", "featurizer",   "a.mel_filters", "a.window",  "num_batches_tracked", NULL};
    if (!m->loader.checkpoint->is_onnx && mentions_any(name, needless)) return false;
    if (!m->loader.gguf) return mentions_any(name, scopes[m->tower->sense].modules);
    bool of_sound = str_starts(name, STR("a.")) || str_starts(name, STR("mm.a."));
    if (m->tower->sense == SENSE_HEARING) return of_sound;
    return !of_sound && (str_starts(name, STR("v.")) || str_starts(name, STR("mm.")));
}

/* Returns the first that nothing has read, or NULL. */
static const Tensor *unused_tensor(const Mason *m) {
    const Checkpoint *c = m->loader.checkpoint;
    for (size_t i = 0; i < c->tensor_count; i++)
        if (!m->loader.used[i] && belongs_to_tower(m, c->tensors[i].name)) return &c->tensors[i];
    return NULL;
}

static bool check_result(const Mason *m, Error *error) {
    const Tower *t = m->tower;
    const Stage *last = &t->stages[t->stage_count - 1];
    const Tensor *left = unused_tensor(m);
    if (left)
        return fail(error, layout_fault(&m->loader),
                    "the tensor %.*s has no place in the tower that its settings describe",
                    STR_ARG(left->name));
    return value_width(&last->program, last->out) == t->out_width ||
           fail(error, ERROR_BAD_MODEL, "its tower does not feed the %u layers that the model expects it to",
                m->text->additions);
}

static bool build(Mason *m, const TowerKind *kind, Error *error) {
    Loader *loader = &m->loader;
    Tower *tower = m->tower;
    const Tensor *first = unused_tensor(m);
    if (loader->checkpoint->tower_refusal) return *error = *loader->checkpoint->tower_refusal, false;
    if (!first) return fail(error, ERROR_NOT_FOUND, "it has no %s tower", scopes[tower->sense].noun);
    loader->hf_prefix = str_starts(first->name, STR("model.encoder.")) ? "model.encoder."
                        : str_starts(first->name, STR("model."))       ? "model."
                                                                       : "";
    tower->style = kind->style;
    tower->markers = kind->markers;
    builder_start(&loader->builder, error);
    if (tower->sense == SENSE_SIGHT) {
        read_normalisation(m, m->image_processor, &tower->image);
        read_normalisation(m, m->video_processor ? m->video_processor : m->image_processor, &tower->video);
    }
    kind->build(m);
    program_free(&loader->builder.program);
    if (loader->builder.failed) return false;
    if (tower->sense == SENSE_HEARING) tower->most_tokens = tower_sound_tokens(tower, PIECE_SAMPLES);
    return check_result(m, error);
}

static bool check_width(const Loader *loader, const Model *text, Error *error) {
    int64_t width = json_int(setting(loader, (Key){"projection_dim"}), text->width);
    if (width == text->width) return true;
    error_set(error, ERROR_BAD_MODEL, "it is for a model of width %lld, and this one's is %u",
              (long long)width, text->width);
    return fail_remedy(error, "Use the mmproj file that was published with the model.");
}

static bool read_processors(Mason *m, Arena *arena, Error *error) {
    const Checkpoint *c = m->loader.checkpoint;
    return read_processor(c, "image_processor", "preprocessor_config.json", arena, &m->image_processor,
                          error) &&
           read_processor(c, "video_processor", "video_preprocessor_config.json", arena, &m->video_processor,
                          error) &&
           read_processor(c, "feature_extractor", "audio_preprocessor_config.json", arena,
                          &m->sound_processor, error);
}

static bool is_companion(const Checkpoint *checkpoint) {
    return str_is(json_str(json_get(checkpoint->settings, "general.architecture")), COMPANION);
}

static const Json *companion_config(const Json *settings, Arena *arena) {
    Json *config = ARENA_NEW(arena, Json, 1);
    JsonMember *members = ARENA_NEW(arena, JsonMember, settings->count);
    if (!config || !members) return NULL;
    *config = (Json){JSON_OBJECT, .members = members};
    for (const JsonMember *m = settings->members; m < settings->members + settings->count; m++)
        if (str_starts(m->key, STR(COMPANION_PREFIX)))
            members[config->count++] =
                (JsonMember){str_slice(m->key, STR(COMPANION_PREFIX).size, m->key.size), m->value};
    return config;
}

static const Json *find_config(const Checkpoint *checkpoint, Sense sense, Arena *arena) {
    if (is_companion(checkpoint))
        return sense == SENSE_SIGHT ? companion_config(checkpoint->settings, arena) : NULL;
    if (checkpoint->kind == CHECKPOINT_GGUF) return checkpoint->settings;
    for (size_t i = 0; i < COUNT_OF(scopes[sense].config_keys); i++) {
        const Json *config = json_get(checkpoint->settings, scopes[sense].config_keys[i]);
        if (json_is(config, JSON_OBJECT)) return config;
    }
    return NULL;
}

bool tower_build(const Checkpoint *checkpoint, const Model *text, TowerOptions options, Tower *tower,
                 Error *error) {
    *tower = (Tower){options.sense, .frames = 1,
                     .most_tokens = options.most_tokens ? options.most_tokens : USUAL_MOST_TOKENS,
                     .out_width = model_input_width(text)};
    Arena arena = {0};
    Mason m = {{.checkpoint = checkpoint,
                .family = &scopes[options.sense].gguf,
                .gguf = checkpoint->kind == CHECKPOINT_GGUF && !is_companion(checkpoint),
                .outline = options.outline,
                .config = find_config(checkpoint, options.sense, &arena),
                .used = mem_alloc(checkpoint->tensor_count, sizeof(bool))},
               tower,
               text,
               options.most_tokens,
               .epsilon = 1e-6f,
               .activation = ACTIVATION_GELU_TANH};
    const TowerKind *kind = find_kind(&m, error);
    bool ok = kind && (m.loader.used || fail_memory(error)) && check_width(&m.loader, text, error) &&
              read_processors(&m, &arena, error) && build(&m, kind, error);
    arena_free(&arena);
    mem_free(m.loader.used);
    if (!ok && checkpoint->is_onnx && error->code == ERROR_UNSUPPORTED)
        error_set_remedy(error, "Give the model's mmproj file as --mmproj.");

    return ok || fail_context(error, "%s", checkpoint->path);
}

void tower_free(Tower *tower) {
    for (uint32_t i = 0; i < tower->stage_count; i++) program_free(&tower->stages[i].program);
    file_close(tower->joined_patches);
    *tower = (Tower){0};
}

Grid tower_sound_grid(const Tower *tower, uint32_t samples) {
    const Listening *l = &tower->listening;
    return (Grid){samples < l->trail ? 0 : (samples - l->trail) / l->hop + 1, MAX(l->bins, 1)};
}

Grid stage_input(const Stage *stage, Grid before) {
    switch (stage->gathers) {
    case GATHER_MERGED: return (Grid){before.lines, before.across / MERGED_ROWS};
    case GATHER_NEIGHBOURS: return (Grid){(before.lines + 1) / 2, (before.across + 1) / 2};
    case GATHER_SQUARES: return (Grid){(before.lines + 2) / 3, (before.across + 2) / 3};
    case GATHER_LINES: return (Grid){before.lines, 1};
    default: return before;
    }
}

Grid stage_output(const Stage *stage, Grid before) {
    Grid grid = stage_input(stage, before);
    return (Grid){grid.lines, grid.across / MAX(stage->selects, 1)};
}

uint32_t tower_sound_tokens(const Tower *tower, uint32_t samples) {
    Grid grid = tower_sound_grid(tower, samples);
    for (uint32_t i = 0; i < tower->stage_count; i++) grid = stage_output(&tower->stages[i], grid);
    return grid.lines;
}
