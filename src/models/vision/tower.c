/* The registry of towers, and the checks that come before and after any of them. */
#include <math.h>

#include "base/size.h"
#include "models/vision/parts.h"

/* Attention costs the square of an image's size, and the published limit is four times this. */
enum { USUAL_MOST_TOKENS = 4096 };

typedef struct TowerKind {
    const char *projector;      /* GGUF's name */
    const char *model_types[2]; /* config.json's names */
    const char *text;           /* what the text model's architecture starts with */
    TowerStyle style;
    void (*build)(Mason *m);
} TowerKind;

static const TowerKind kinds[] = {
    {"qwen3vl_merger", {"qwen3_5", "qwen3_5_moe"}, "qwen35", STYLE_GRID, build_qwen_tower},
    {"minicpmv4_6", {"minicpmv4_6"}, "qwen35", STYLE_SLICES, build_minicpm_tower},
    {"minicpmv4_7", {"minicpmv4_7"}, "qwen35", STYLE_CANVAS, build_minicpm_tower},
};

static bool serves(const TowerKind *kind, const Model *text) {
    return str_starts(str_from(text->family->architecture), str_from(kind->text));
}

bool tower_could_serve(const Model *text) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (serves(&kinds[i], text)) return true;
    return false;
}

static bool kind_is(const TowerKind *kind, bool gguf, Str name) {
    if (gguf) return str_is(name, kind->projector);
    for (size_t i = 0; i < COUNT_OF(kind->model_types); i++)
        if (kind->model_types[i] && str_is(name, kind->model_types[i])) return true;
    return false;
}

static const TowerKind *find_kind(const Loader *loader, const Model *text, Error *error) {
    const Json *settings = loader->checkpoint->settings, *name = json_get(settings, "model_type");
    if (loader->gguf && !(name = json_get(settings, "clip.vision.projector_type")))
        name = json_get(settings, "clip.projector_type");
    for (const TowerKind *kind = kinds; loader->config && kind < kinds + COUNT_OF(kinds); kind++)
        if (kind_is(kind, loader->gguf, json_str(name)) && serves(kind, text)) return kind;
    if (!loader->config)
        error_set(error, ERROR_NOT_FOUND, "it has no vision tower");
    else if (!name)
        error_set(error, ERROR_BAD_MODEL, "it is not an mmproj file");
    else
        error_set(error, ERROR_UNSUPPORTED, "Weir cannot run the vision tower \"%.*s\" with a %s model",
                  STR_ARG(json_str(name)), text->family->architecture);
    return NULL;
}

/* Newer folders keep all processors in one file. */
static bool read_processor(const Checkpoint *checkpoint, const char *member, const char *own_file,
                           Arena *arena, const Json **processor, Error *error) {
    if (!checkpoint_side_json(checkpoint, "processor_config.json", arena, processor, error)) return false;
    *processor = json_get(*processor, member);
    return *processor || checkpoint_side_json(checkpoint, own_file, arena, processor, error);
}

static void read_colours(Mason *m, const Json *processor, const char *key, float *out) {
    const Json *list = m->loader.gguf ? setting(&m->loader, (Key){key}) : json_get(processor, key);
    for (size_t i = 0; i < 3; i++) {
        double value = json_number(json_is(list, JSON_ARRAY) ? json_at(list, i) : list, list ? NAN : 0.5);
        if (fabs(value) < 1e6)
            out[i] = (float)value;
        else
            builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "its %s is not three numbers", key);
    }
}

static void read_normalisation(Mason *m, const Json *processor, Processing *p) {
    read_colours(m, processor, "image_mean", p->mean);
    read_colours(m, processor, "image_std", p->deviation);
    if (p->deviation[0] * p->deviation[1] * p->deviation[2] == 0)
        builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "its image_std is zero");
}

static bool belongs_to_tower(const Loader *loader, Str name) {
    static const char *const optional[] = {"vit_merger.", "tok_embd_sep", "rotary"};
    static const char *const modules[] = {"visual.", "vision_tower.", "merger."};
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        if (strstr(name.data, optional[i])) return false;
    if (loader->gguf) return str_starts(name, STR("v.")) || str_starts(name, STR("mm."));
    for (size_t i = 0; i < COUNT_OF(modules); i++)
        if (strstr(name.data, modules[i])) return true;
    return false;
}

/* Returns the first that nothing has read, or NULL. */
static const Tensor *unused_tensor(const Loader *loader) {
    const Checkpoint *c = loader->checkpoint;
    for (size_t i = 0; i < c->tensor_count; i++)
        if (!loader->used[i] && belongs_to_tower(loader, c->tensors[i].name)) return &c->tensors[i];
    return NULL;
}

static bool build(Mason *m, const TowerKind *kind, Error *error) {
    Loader *loader = &m->loader;
    const Tensor *first = unused_tensor(loader);
    if (!first) return fail(error, ERROR_NOT_FOUND, "it has no vision tower");
    loader->hf_prefix = str_starts(first->name, STR("model.")) ? "model." : "";
    m->tower->style = kind->style;
    builder_start(&loader->builder, error);
    read_normalisation(m, m->image_processor, &m->tower->image);
    read_normalisation(m, m->video_processor ? m->video_processor : m->image_processor, &m->tower->video);
    kind->build(m);
    program_free(&loader->builder.program);
    const Tensor *left = unused_tensor(loader);
    return !loader->builder.failed &&
           (!left || fail(error, ERROR_BAD_MODEL,
                          "the tensor %.*s has no place in the tower that its settings describe",
                          STR_ARG(left->name)));
}

static bool check_width(const Loader *loader, const Model *text, Error *error) {
    int64_t width = json_int(setting(loader, (Key){"projection_dim"}), text->width);
    if (width == text->width) return true;
    error_set(error, ERROR_BAD_MODEL, "it is for a model of width %lld, and this one's is %u",
              (long long)width, text->width);
    return fail_remedy(error, "Use the mmproj file that was published with the model.");
}

bool tower_build(const Checkpoint *checkpoint, const Model *text, TowerOptions options, Tower *tower,
                 Error *error) {
    static const Family gguf_scope = {"clip.vision"};
    bool gguf = checkpoint->kind == CHECKPOINT_GGUF;
    *tower = (Tower){.most_tokens = options.most_tokens ? options.most_tokens : USUAL_MOST_TOKENS,
                     .out_width = text->width};
    Mason m = {{.checkpoint = checkpoint,
                .family = &gguf_scope,
                .gguf = gguf,
                .outline = options.outline,
                .config = gguf ? checkpoint->settings : json_get(checkpoint->settings, "vision_config"),
                .used = mem_alloc(checkpoint->tensor_count, sizeof(bool))},
               tower};
    Arena arena = {0};
    const TowerKind *kind = find_kind(&m.loader, text, error);
    bool ok = kind && (m.loader.used || fail_memory(error)) && check_width(&m.loader, text, error) &&
              read_processor(checkpoint, "image_processor", "preprocessor_config.json", &arena,
                             &m.image_processor, error) &&
              read_processor(checkpoint, "video_processor", "video_preprocessor_config.json", &arena,
                             &m.video_processor, error) &&
              build(&m, kind, error);
    arena_free(&arena);
    mem_free(m.loader.used);
    return ok || fail_context(error, "%s", checkpoint->path);
}

void tower_free(Tower *tower) {
    for (uint32_t i = 0; i < tower->stage_count; i++) program_free(&tower->stages[i].program);
    file_close(tower->joined_patches);
    *tower = (Tower){0};
}
