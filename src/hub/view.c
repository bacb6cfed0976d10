#include "hub/view.h"

#include "base/size.h"
#include "hub/pull.h"

/* A GGUF header with a large vocabulary takes four requests. */
enum { FIRST_BYTES = 256 << 10, GROWTH = 4, MOST_STEP_BYTES = 8 << 20, MOST_BYTES = 256 << 20 };

typedef struct View {
    HubView shown;
    HubConfig config;
    Repo repo;
    Revision revision;
    Http *http;
} View;

typedef struct RemoteFile {
    File file;
    View *view;
    const RepoFile *entry;
    Buffer start;
    size_t kept; /* how much of it the store has */
} RemoteFile;

static bool fail_unseen(const View *view, const char *what, Error *error) {
    error_set(error, ERROR_NOT_FOUND, "offline, and %s has not seen %s", view->config.cache, what);
    return fail_remedy(error, "try again with the hub in reach, and HF_HUB_OFFLINE unset");
}

static bool extend(RemoteFile *remote, uint64_t end, Error *error) {
    View *view = remote->view;
    uint64_t has = remote->start.size, step = MIN(MAX((GROWTH - 1) * has, FIRST_BYTES), MOST_STEP_BYTES);
    if (end > MOST_BYTES)
        return fail(error, ERROR_BAD_MODEL, "the header of %s is implausibly large", remote->file.name);
    if (!view->shown.fresh) return fail_unseen(view, remote->file.name, error);
    return pull_start(&view->http, &view->repo, &view->revision, remote->entry,
                      MIN(MAX(end, has + step), remote->file.size), &remote->start, error);
}

static bool remote_read(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    RemoteFile *remote = (RemoteFile *)file;
    if (offset + size > remote->start.size && !extend(remote, offset + size, error)) return false;
    if (size) memcpy(out, remote->start.data + offset, size);
    return true;
}

static void remote_close(File *file) {
    RemoteFile *remote = (RemoteFile *)file;
    Error ignored; /* a store that cannot be written costs only the next offline answer */
    if (remote->start.size > remote->kept && !remote->start.failed)
        store_write(repo_start_path(&remote->view->repo, remote->entry->id).text, buffer_str(&remote->start),
                    &ignored);
    buffer_free(&remote->start);
    mem_free(remote);
}

static File *open_remote(FileSource *source, const char *path, Error *error) {
    View *view = (View *)source;
    size_t prefix = strlen(view->repo.name) + 1;
    const RepoFile *entry = strlen(path) > prefix ? revision_find(&view->revision, path + prefix) : NULL;
    if (!entry) return error_set(error, ERROR_NOT_FOUND, "there is no %s", path), NULL;
    const char *name = arena_copy(&view->repo.arena, path, strlen(path));
    RemoteFile *remote = name ? mem_alloc(1, sizeof *remote) : NULL;
    if (!remote) return (void)fail_memory(error), NULL;
    *remote = (RemoteFile){{name, entry->size, remote_read, remote_close}, view, entry};
    Error ignored;
    if (entry->id && !file_read_all(repo_start_path(&view->repo, entry->id).text,
                                    MIN(entry->size, MOST_BYTES), &remote->start, &ignored))
        buffer_free(&remote->start);
    remote->kept = remote->start.size;
    return &remote->file;
}

static bool is_unreachable(const Error *error) {
    return error->code == ERROR_NETWORK || error->code == ERROR_RATE_LIMITED ||
           error->code == ERROR_UNSUPPORTED;
}

static bool find_revision(View *view, Error *error) {
    Repo *repo = &view->repo;
    Error why, ignored;
    if (view->config.offline) {
        fail_unseen(view, repo->name, &why);
    } else if ((view->shown.fresh = pull_listing(&view->http, repo, &view->revision, &why))) {
        revision_remember(repo, &view->revision, &ignored);
        return true;
    } else if (!is_unreachable(&why)) {
        return *error = why, false;
    }
    if (!revision_recall(repo, &view->revision, error)) return false;
    if (!view->revision.commit[0] && repo->count) view->revision = repo->revisions[0];
    if (!view->revision.commit[0]) return *error = why, false;
    if (!view->config.offline)
        log_line(&view->config.log, LOG_WARNING, "%s; using what was last seen of %s", why.message,
                 repo->name);
    return true;
}

static bool add_offer(View *view, const Model *model) {
    Arena *arena = &view->repo.arena;
    Path path = path_of(model->is_folder ? "%s" : "%s/%s", view->repo.name, model->path);
    Str label = model->name.label;
    HubOffer offer = {model->path,
                      arena_copy(arena, path.text, strlen(path.text)),
                      label.size ? arena_copy(arena, label.data, label.size) : NULL,
                      model->bytes,
                      model->is_folder,
                      model->complete};
    view->shown.offers[view->shown.offer_count++] = offer;
    return offer.path && (offer.quant || !label.size);
}

static bool list_contents(View *view, Wish wish, Error *error) {
    HubView *shown = &view->shown;
    Catalog catalog;
    if (!catalog_build(&view->repo, &view->revision, &catalog, error)) return false;
    if (!catalog_pick(&catalog, wish)) catalog_fail(&view->repo, &catalog, wish, &shown->none);
    catalog_sort(&catalog, wish);
    shown->files = ARENA_NEW(&view->repo.arena, HubFile, view->revision.count);
    shown->offers = ARENA_NEW(&view->repo.arena, HubOffer, catalog.count);
    if (!shown->files || !shown->offers) return fail_memory(error);
    for (const RepoFile *file = view->revision.files; shown->file_count < view->revision.count; file++)
        shown->files[shown->file_count++] = (HubFile){file->path, file->size, file->present};
    for (size_t i = 0; i < catalog.count; i++) {
        const Model *model = &catalog.models[i];
        bool granted = catalog_grants(model, wish);
        shown->granted += granted;
        if ((granted || !model->is_companion) && !add_offer(view, model)) return fail_memory(error);
    }
    return true;
}

HubView *hub_view_open(const HubConfig *config, const char *name, const char *file, Error *error) {
    ModelName parts;
    Wish wish;
    if (!wish_parse(name, file, &parts, &wish, error)) return NULL;
    View *view = mem_alloc(1, sizeof *view);
    if (!view) return (void)fail_memory(error), NULL;
    view->config = *config;
    view->shown = (HubView){
        {open_remote}, view->repo.name, view->revision.commit, .named = wish.file || wish.quant.size};
    if (repo_open(&view->repo, &view->config, &parts, error) && find_revision(view, error) &&
        list_contents(view, wish, error))
        return &view->shown;
    hub_view_close(&view->shown);
    return NULL;
}

void hub_view_close(HubView *shown) {
    View *view = (View *)shown;
    if (!view) return;
    pull_disconnect(view->http);
    repo_close(&view->repo);
    mem_free(view);
}
