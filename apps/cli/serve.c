/* weir serve: from options to the server's configuration. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "server/server.h"

enum { USUAL_CONCURRENCY = 4 };

/* The console is written for one thread. */
static pthread_mutex_t console_lock = PTHREAD_MUTEX_INITIALIZER;

static void shared_log(void *user, int level, const char *line) {
    pthread_mutex_lock(&console_lock);
    console_log(user, level, line);
    pthread_mutex_unlock(&console_lock);
}

static bool shared_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    pthread_mutex_lock(&console_lock);
    bool go_on = console_progress(user, what, done, total);
    pthread_mutex_unlock(&console_lock);
    return go_on;
}

static float number_of(const Setting *setting) {
    return setting->given ? (float)setting->number : NAN;
}

static Preferences defaults_for_requests(const Call *call) {
    const Setting *s = call->settings, *think = &s[OPTION_THINK],
                  *budget = &s[OPTION_DEFAULT_THINKING_BUDGET];
    Preferences defaults = preferences_none();
    if (think->given) defaults.chat.thinking = think->on ? WEIR_THINKING_ON : WEIR_THINKING_OFF;
    defaults.chat.preserve_thinking = s[OPTION_PRESERVE_THINKING].on;
    if (budget->given) defaults.reply.thinking_budget = budget->integer ? budget->integer : WEIR_NONE;
    defaults.reply.loop_guard = (weir_loop_guard)s[OPTION_REASONING_LOOP].integer;
    defaults.reply.tolerant_calls = s[OPTION_TOLERANT_TOOL_CALLS].on;
    defaults.reply.max_tokens = s[OPTION_DEFAULT_MAX_TOKENS].integer;
    defaults.reply.has_seed = s[OPTION_SEED].given;
    defaults.reply.seed = s[OPTION_SEED].integer;
    defaults.sampling = (weir_sampling){sizeof defaults.sampling,
                                        number_of(&s[OPTION_TEMPERATURE]),
                                        s[OPTION_TOP_K].given ? s[OPTION_TOP_K].integer : TOP_K_UNSET,
                                        number_of(&s[OPTION_TOP_P]),
                                        number_of(&s[OPTION_MIN_P]),
                                        number_of(&s[OPTION_REPEAT_PENALTY]),
                                        number_of(&s[OPTION_PRESENCE_PENALTY]),
                                        number_of(&s[OPTION_FREQUENCY_PENALTY])};
    return defaults;
}

static Names names_of(const Setting *setting) {
    return (Names){setting->texts, setting->count};
}

static const char *api_key(const Setting *setting) {
    const char *variable = getenv("WEIR_API_KEY");
    return setting->source != SOURCE_ARGUMENTS && variable && variable[0] ? variable : setting->text;
}

static bool check_call(const Call *call, Error *error) {
    const Setting *key = &call->settings[OPTION_API_KEY];
    if (key->given && !key->text[0]) return fail(error, ERROR_INVALID_ARGUMENT, "--api-key is empty");
    if (call->settings[OPTION_FILE].given && call->model_count != 1) {
        error_set(error, ERROR_INVALID_ARGUMENT, "--file applies to exactly one MODEL");
        return fail_remedy(error, "Name each model as owner/repo:QUANT, or by its path.");
    }
    return true;
}

int command_serve(const Call *call) {
    const Setting *s = call->settings;
    ServerConfig config = {.host = s[OPTION_HOST].text,
                           .port = s[OPTION_PORT].integer,
                           .api_key = api_key(&s[OPTION_API_KEY]),
                           .allowed_hosts = names_of(&s[OPTION_ALLOW_HOST]),
                           .allowed_origins = names_of(&s[OPTION_ALLOW_ORIGIN]),
                           .models = {call->models, call->model_count},
                           .loading = model_options(call),
                           .max_pending = s[OPTION_MAX_PENDING_REQUESTS].integer,
                           .embeddings = is_on(call, OPTION_EMBEDDINGS),
                           .defaults = defaults_for_requests(call),
                           .log = {shared_log}};
    weir_store_options store = *config.loading.store;
    store.log = config.loading.log = shared_log;
    store.progress = shared_progress;
    config.loading.store = &store;
    if (!config.loading.max_sessions) config.loading.max_sessions = USUAL_CONCURRENCY;

    Buffer template = {0}, table = {0};
    Error error;
    int status = check_call(call, &error) ? read_chat_template(call, &template) : report_error(&error);
    config.loading.chat_template = (weir_text){template.data, template.size};
    options_report(&table, call);
    config.option_table = buffer_str(&table);
    if (!status && table.failed) status = report_out_of_memory();
    if (!status && !server_run(&config, &error)) status = report_error(&error);
    buffer_free(&template);
    buffer_free(&table);
    return status;
}
