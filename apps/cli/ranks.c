/* Running a command as one rank of an MPI job. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "mpi/plugin.h"

const weir_ranks *job_ranks;

/* It lies beside the library. */
static const MpiPlugin *load_plugin(Error *error) {
    Dl_info library;
    Buffer path = {0};
    const char *end = dladdr(weir_version(), &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (end) buffer_append(&path, library.dli_fname, (size_t)(end + 1 - library.dli_fname));
    buffer_printf(&path, "libweir-mpi.so");
    void *handle = dlopen(buffer_str(&path).data, RTLD_NOW | RTLD_GLOBAL);
    const MpiPlugin *plugin = handle ? dlsym(handle, "weir_mpi_plugin") : NULL;
    buffer_free(&path);
    if (plugin) return plugin;
    error_set(error, ERROR_UNSUPPORTED, "cannot load the MPI plug-in: %s", dlerror());
    error_set_remedy(error, "Install libopenmpi-dev and build Weir again.");
    return NULL;
}

/* Rank 0 decides when the job is over. */
static int assist(const Call *call) {
    weir_model_options how = model_options(call);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    return weir_ranks_assist(call->model, &how) == WEIR_OK ? EXIT_SUCCESS : report_library_error();
}

int run_on_ranks(const Call *call, int (*command)(const Call *)) {
    const Setting *s = call->settings;
    Error error;
    if (call->command == COMMAND_PLAN || (s[OPTION_LAYER_SPLIT].integer < 2 && s[OPTION_TP].integer < 2))
        return command(call);
    if (call->model_count != 1) {
        error_set(&error, ERROR_INVALID_ARGUMENT, "--layer-split and --tp apply to exactly one MODEL");
        return report_error(&error);
    }
    /* Without a launcher, the library says what is missing. */
    if (!getenv("PMIX_RANK") && !getenv("PMI_RANK")) return command(call);
    const MpiPlugin *plugin = load_plugin(&error);
    if (plugin && !(job_ranks = plugin->join((uint32_t)s[OPTION_RANK_TIMEOUT].integer)))
        error_set(&error, ERROR_UNSUPPORTED, "this MPI library cannot be called from several threads");
    if (!plugin || !job_ranks) return report_error(&error);
    int status = job_ranks->rank ? assist(call) : command(call);
    fflush(stdout);
    if (!job_ranks->rank) weir_ranks_dismiss(job_ranks);
    plugin->leave();
    return status;
}
