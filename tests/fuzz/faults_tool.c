/* faults_tool FAULT MOST MODEL SCENE: plays a scene through weir.h once for each call that the fault can
 * strike, or for an even spread of MOST of them. Each play must give the undisturbed result, or the error
 * that fits the fault. Prints how many calls there are, and how many plays failed. */
#include <dirent.h>
#include <inttypes.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "weir.h"

#define TEXT(literal) ((weir_text){literal, sizeof(literal) - 1})
#define SCHEMA                                                                                               \
    "{\"type\": \"object\", \"properties\": {\"city\": {\"type\": \"string\", \"pattern\": "                 \
    "\"^[a-z]{2}$\"}}, \"required\": [\"city\"]}"

static const char *model_path;
static weir_model *shared_model;

/* Only the results count, so that noting them needs no memory. */
static void note(uint64_t *sum, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) *sum = (*sum ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
}

static weir_status fill(weir_conversation *c) {
    const weir_message messages[] = {{sizeof *messages, WEIR_ROLE_SYSTEM, TEXT("Be brief.")},
                                     {sizeof *messages, WEIR_ROLE_USER, TEXT("Hi é")},
                                     {sizeof *messages, WEIR_ROLE_ASSISTANT, .reasoning = TEXT("So")},
                                     {sizeof *messages, WEIR_ROLE_TOOL, TEXT("Rain")}};
    weir_status status =
        weir_conversation_add_tool(c, &(weir_tool){sizeof(weir_tool), TEXT("f"), TEXT("d"), TEXT(SCHEMA)});
    for (size_t i = 0; !status && i < COUNT_OF(messages); i++) {
        status = weir_conversation_add(c, &messages[i]);
        if (!status && messages[i].role == WEIR_ROLE_ASSISTANT)
            status = weir_conversation_add_call(
                c, &(weir_call){sizeof(weir_call), TEXT("1"), TEXT("f"), TEXT("{\"city\": \"ab\"}")});
    }
    return status;
}

static weir_status ask(weir_model *model, uint32_t tokens, uint64_t *sum) {
    weir_generate_options options = {sizeof options,
                                     .max_tokens = tokens,
                                     .has_seed = true,
                                     .stop = &TEXT("END"),
                                     .stop_count = 1,
                                     .logprobs = true,
                                     .thinking_budget = 3,
                                     .loop_guard = WEIR_LOOP_STOP,
                                     .tool_choice = WEIR_TOOLS_REQUIRED,
                                     .single_call = true};
    weir_conversation *conversation = NULL;
    weir_session *session = NULL;
    const weir_event *event = NULL;
    weir_status status = weir_conversation_open(&conversation);
    if (!status) status = fill(conversation);
    if (!status) status = weir_session_open(model, &session);
    if (!status) status = weir_session_chat(session, conversation, &options);
    while (!status && !(status = weir_session_next(session, &event))) {
        note(sum, event->text.data, event->text.size);
        if (event->kind != WEIR_EVENT_DONE) continue;
        note(sum, &event->prompt_tokens, sizeof event->prompt_tokens);
        for (uint32_t i = 0; i < event->generated_tokens; i++)
            note(sum, &event->logprobs[i], sizeof *event->logprobs);
        break;
    }
    weir_session_close(session);
    weir_conversation_close(conversation);
    return status;
}

static weir_model_options usual_options(void) {
    return (weir_model_options){sizeof(weir_model_options),
                                .device = WEIR_DEVICE_CPU,
                                .numerics = WEIR_NUMERICS_REPRODUCIBLE,
                                .threads = 1,
                                .max_context = 1024,
                                .max_sessions = 2};
}

static weir_status open_and_ask(weir_model_options options, uint64_t *sum) {
    weir_model *model;
    weir_status status = weir_model_open(model_path, &options, &model);
    if (!status) status = ask(model, 2, sum);
    if (!status && options.prefix_cache_file) status = weir_model_save_cache(model);
    weir_model_close(model);
    return status;
}

static weir_status play_load(uint64_t *sum) {
    return open_and_ask(usual_options(), sum);
}

/* The files that one play leaves are the next one's, every other time. */
static weir_status play_saving(uint64_t *sum) {
    static unsigned plays;
    weir_model_options options = usual_options();
    options.prefix_cache_file = scratch_path("cache");
    options.expert_state = scratch_path("experts");
    options.expert_ram = 48 << 10;
    options.io = WEIR_IO_BUFFERED;
    if (plays++ % 2 == 0) unlink(options.prefix_cache_file);
    return open_and_ask(options, sum);
}

/* On one model, so a failed request must not harm the next. */
static weir_status play_request(uint64_t *sum) {
    weir_model_options options = usual_options();
    if (!shared_model) REQUIRE(!weir_model_open(model_path, &options, &shared_model));
    return ask(shared_model, 100, sum);
}

static weir_status play_convert(uint64_t *sum) {
    const char *path = scratch_path("out.gguf");
    unlink(path);
    weir_status status =
        weir_convert(model_path, path,
                     &(weir_convert_options){sizeof(weir_convert_options), .quant = "F16", .threads = 1});
    FILE *file = fopen(path, "rb");
    REQUIRE(!file == !!status);
    char bytes[4096];
    for (size_t size = sizeof bytes; file && size == sizeof bytes;)
        note(sum, bytes, size = fread(bytes, 1, sizeof bytes, file));
    if (file) fclose(file);
    return status;
}

static size_t count_entries(const char *path) {
    size_t count = 0;
    DIR *folder = opendir(path);
    REQUIRE(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static bool fits(Fault fault, weir_status status) {
    if (fault == FAULT_END && status == WEIR_BAD_MODEL) return true;
    return status == (fault == FAULT_MEMORY ? WEIR_OUT_OF_MEMORY
                      : fault == FAULT_DISK ? WEIR_DISK_FULL
                                            : WEIR_IO_ERROR);
}

static size_t place_among(const char *name, const char *const *names, size_t count) {
    size_t place = 0;
    while (place < count && strcmp(name, names[place]) != 0) place++;
    REQUIRE(place < count);
    return place;
}

int main(int argc, char **argv) {
    static const char *const faults[] = {"none", "memory", "read", "end", "disk", "piecemeal"};
    static const char *const scenes[] = {"load", "saving", "request", "convert"};
    static weir_status (*const plays[])(uint64_t *) = {play_load, play_saving, play_request, play_convert};
    REQUIRE(argc == 5);
    Fault fault = (Fault)place_among(argv[1], faults, COUNT_OF(faults));
    weir_status (*play)(uint64_t *) = plays[place_among(argv[4], scenes, COUNT_OF(scenes))];
    uint64_t want = 0, most = strtoull(argv[2], NULL, 10), failed = 0;
    model_path = argv[3];
    REQUIRE_OK(!play(&want), *weir_last_error());
    unlink(scratch_path("cache"));
    size_t descriptors = count_entries("/proc/self/fd"), files = count_entries(scratch_path("")) + 1;

    fault_arm(fault, UINT64_MAX);
    uint64_t got = 0;
    REQUIRE_OK(!play(&got), *weir_last_error());
    REQUIRE(got == want);
    uint64_t calls = fault_calls();
    for (uint64_t at = 0; fault != FAULT_PIECEMEAL && at < calls; at += 1 + calls / most) {
        fault_arm(fault, at);
        got = 0;
        weir_status status = play(&got);
        failed += status != WEIR_OK;
        if (!CHECK(status ? fault_has_struck() && fits(fault, status) : got == want))
            fprintf(stderr, "call %" PRIu64 ": %s\n", at,
                    status ? weir_last_error()->message : "another result");
    }
    fault_arm(FAULT_NONE, 0);
    got = 0;
    CHECK(!play(&got) && got == want);
    CHECK(count_entries("/proc/self/fd") == descriptors && count_entries(scratch_path("")) <= files);
    weir_model_close(shared_model);
    printf("%" PRIu64 " %" PRIu64 "\n", calls, failed);
    return check_result();
}
