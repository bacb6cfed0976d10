/* Which mmproj file goes with a GGUF model. Nothing but their names says so. */
#include "base/size.h"
#include "hub/label.h"
#include "hub/store.h"

typedef struct Search {
    const char *model; /* its file's name */
    Path best;
    unsigned rank;
} Search;

/* Where a name's next word ends. */
static size_t word_end(Str text, size_t at) {
    while (at < text.size && !strchr("-_. ", text.data[at])) at++;
    return at;
}

static bool has_word(Str text, Str word) {
    for (size_t at = 0, end; at < text.size; at = end + 1)
        if (name_equal(str_slice(text, at, end = word_end(text, at)), word)) return true;
    return false;
}

/* A folder may hold several models, and a tower of the right width but the wrong model gives nonsense. So
 * every word in its name must be in the model's too, and the more there are the better. */
static unsigned rank_of(const char *file, const char *model) {
    static const char *const formats[] = {"F16", "BF16", "Q8_0", "F32"};
    enum { MOST_WORDS = 100 };
    GgufName name;
    if (!gguf_name_parse(file, &name) || !has_word(name.stem, STR("mmproj")) || name.part > 1)
        return RANK_NONE;
    unsigned words = 0, format = 0;
    for (size_t at = 0, end; at < name.stem.size; at = end + 1) {
        Str word = str_slice(name.stem, at, end = word_end(name.stem, at));
        bool in_label =
            name.label.size && word.data >= name.label.data && word.data < name.label.data + name.label.size;
        if (in_label || !word.size || name_equal(word, STR("mmproj")) || name_equal(word, STR("model")))
            continue;
        if (!has_word(str_from(model), word)) return RANK_NONE;
        words++;
    }
    while (format < COUNT_OF(formats) && !name_equal(name.quant, str_from(formats[format]))) format++;
    return (MOST_WORDS - MIN(words, MOST_WORDS)) * (COUNT_OF(formats) + 1) + format;
}

static void consider(Search *s, const char *path) {
    unsigned rank = rank_of(path_last_part(path), s->model);
    if (rank > s->rank || rank == RANK_NONE || (rank == s->rank && strcmp(path, s->best.text) > 0)) return;
    s->best = path_of("%s", path);
    s->rank = rank;
}

static bool visit(void *search, const FolderEntry *entry, Error *error) {
    (void)error;
    if (!S_ISDIR(entry->status.st_mode)) consider(search, entry->path);
    return true;
}

bool hub_projector_beside(const char *model_path, Buffer *path, Error *error) {
    Search search = {path_last_part(model_path), .rank = RANK_NONE};
    Path folder = path_of("%.*s", (int)(search.model - model_path), model_path);
    if (strlen(folder.text) > 1) *strrchr(folder.text, '/') = '\0';
    Error ignored; /* a file can be read from a folder that cannot be listed */
    (void)folder_walk(folder.text[0] ? folder.text : ".", false, visit, &search, &ignored);
    /* Repositories give a large quant a folder of its own. */
    GgufName name;
    if (search.rank == RANK_NONE && gguf_name_parse(search.model, &name) && name.label.size &&
        name_equal(name.label, str_from(path_last_part(folder.text))))
        (void)folder_walk(path_of("%s/..", folder.text).text, false, visit, &search, &ignored);
    if (search.rank != RANK_NONE) buffer_add(path, str_from(search.best.text));
    return !path->failed || fail_memory(error);
}

bool hub_fetch_projector(const HubConfig *config, const char *name, const char *model_path, Buffer *path,
                         Error *error) {
    if (!hub_projector_beside(model_path, path, error)) return false;
    if (path->size) return true;
    ModelName parts;
    if (!name_require(name, &parts, error)) return false;
    Search search = {path_last_part(model_path), .rank = RANK_NONE};
    Repo repo;
    bool ok = repo_open(&repo, config, &parts, error);
    for (size_t i = 0; ok && i < repo.count; i++)
        for (size_t k = 0; strstr(model_path, repo.revisions[i].commit) && k < repo.revisions[i].count; k++)
            consider(&search, repo.revisions[i].files[k].path);
    Path bare = path_of("%s", repo.name);
    repo_close(&repo);
    return ok && (search.rank == RANK_NONE || hub_fetch(config, bare.text, search.best.text, path, error));
}
