/* draft_tool DEVICE MODEL DRAFTER LENGTH full|short TOKEN...
 * The model reads all but the last token, in two steps, and the drafter goes on from that one. Writes the
 * draft as int32s, then the drafter's rows of logits as floats. */
#include "decode/draft/head.h"
#include "device/loader.h"
#include "support/check.h"
#include "text/tokenizer/fold.h"

enum { MOST_TOKENS = 200, PAGES = 4 };

typedef struct Run {
    const Model *model;
    Device *device;
    Buffer logits;
} Run;

static bool run_step(void *user, const Step *step, Error *error) {
    Run *r = user;
    const DeviceApi *api = r->device->api;
    MissingExperts none;
    if (!api->begin(r->device, step, error) ||
        api->run(r->device, step_end_layer(&r->model->program, step), &none, error) != RUN_DONE)
        return false;
    float row[1024];
    size_t bytes = value_row_bytes(&r->model->program, r->model->drafter.logits);
    for (uint32_t i = 0; step->kind == STEP_DRAFT && i < step->selected_count; i++) {
        REQUIRE(bytes <= sizeof row && api->read(r->device, r->model->drafter.logits, i, 1, row, error));
        buffer_append(&r->logits, row, bytes);
    }
    return api->finish(r->device, error);
}

int main(int argc, char **argv) {
    Error error;
    Model model;
    REQUIRE(argc > 8 && argc - 6 <= MOST_TOKENS);
    Checkpoint *checkpoint = checkpoint_open(argv[2], &error);
    Checkpoint *drafter = strcmp(argv[2], argv[3]) == 0 ? checkpoint : checkpoint_open(argv[3], &error);
    Reading reading = {
        .drafter = drafter, .short_head = strcmp(argv[5], "short") == 0, .fold_tokens = tokenizer_fold};
    REQUIRE_OK(checkpoint && drafter && model_build(checkpoint, reading, &model, &error), error);

    const DeviceApi *api = strcmp(argv[1], "reference") == 0 ? reference_device()
                           : strcmp(argv[1], "cpu") == 0     ? cpu_device()
                                                             : device_plugin(argv[1], &error);
    DeviceConfig config = {MOST_TOKENS, DECODE_TILE, 1, PAGES * PAGE_TOKENS, PAGES, 1, 1};
    Run run = {&model, api ? api->open(&model.program, &config, &error) : NULL};
    REQUIRE_OK(run.device && device_place_all_experts(run.device, &model.program, &error), error);

    int32_t tokens[MOST_TOKENS], draft[DECODE_TILE], count = argc - 6;
    Position positions[MOST_TOKENS];
    for (int32_t i = 0; i < count; i++)
        tokens[i] = (int32_t)strtol(argv[6 + i], NULL, 10), positions[i] = (Position){{i, i, i}};
    StepSequence place = {.pages = (uint32_t[PAGES]){2, 0, 3, 1}, .words = tokens};
    for (int part = 0; part < 2; part++, place.index += place.rows) {
        place.rows = part ? 2 : (uint32_t)count - 3;
        place.words = tokens + place.index;
        Step step = {place.rows,
                     part ? place.rows : 0,
                     tokens + place.index,
                     .positions = positions + place.index,
                     &place,
                     1,
                     &(uint32_t){place.rows - 1},
                     1};
        REQUIRE_OK(run_step(&run, &step, &error), error);
    }
    float hidden[1024];
    uint32_t length;
    REQUIRE(model.width * model.streams <= 1024 &&
            api->read(run.device, model_chain_source(&model), 0, 1, hidden, &error));
    HeadRequest request = {&model,
                           run.device,
                           run_step,
                           &run,
                           tokens[count - 1],
                           place,
                           positions[count - 1],
                           hidden,
                           strtoul(argv[4], NULL, 10)};
    REQUIRE_OK(head_propose(&request, draft, &length, &error), error);
    REQUIRE(fwrite(draft, sizeof *draft, length, stdout) == request.most &&
            fwrite(run.logits.data, run.logits.size, 1, stdout));

    buffer_free(&run.logits);
    api->close(run.device);
    model_free(&model);
    if (drafter != checkpoint) checkpoint_close(drafter);
    checkpoint_close(checkpoint);
    return 0;
}
