/* sampler_tool TEMPERATURE TOP_K TOP_P MIN_P REPEAT PRESENCE FREQUENCY BIAS BANNED < logits
 * BIAS is added to tokens 2 and 3, and with BANNED each token whose id it divides is masked.
 * Prints how often each token is drawn, after a prompt of tokens 0 and 1 and a reply of 1, 2 and 2. Then how
 * many draws the candidates settled, each of which it checks against the draw from all the logits. */
#include "decode/sampler.h"
#include "device/reference/ops.h"
#include "support/check.h"

enum { DRAWS = 40000, CANDIDATES = 12, MAX_VOCABULARY = 1024 };

int main(int argc, char **argv) {
    REQUIRE(argc == 10);
    float v[9];
    for (int i = 0; i < 9; i++) v[i] = strtof(argv[i + 1], NULL);
    Sampling sampling = {v[0], (uint32_t)v[1], v[2], v[3], v[4], v[5], v[6]};
    float logits[MAX_VOCABULARY];
    uint32_t vocabulary = fread(logits, sizeof *logits, MAX_VOCABULARY, stdin), counts[MAX_VOCABULARY] = {0},
             settled = 0;
    Pick candidates[CANDIDATES];
    reference_top(logits, vocabulary, candidates, CANDIDATES);

    uint32_t mask[MAX_VOCABULARY / 32] = {0}, divisor = (uint32_t)v[8];
    uint64_t banned = 0;
    for (uint32_t id = 0; divisor && id < vocabulary; id++)
        mask[id / 32] |= (uint32_t)(id % divisor != 0) << id % 32;
    for (int i = 0; divisor && i < CANDIDATES; i++)
        banned |= (uint64_t)(candidates[i].id % divisor == 0) << i;

    Sampler sampler;
    Error error;
    REQUIRE_OK(sampling_check(&sampling, &error) && sampler_open(&sampler, vocabulary, &error), error);
    sampler_start(&sampler, sampling, 1, (int32_t[]){0, 1}, 2);
    for (int id = 2; v[7] != 0 && id < 4; id++)
        REQUIRE_OK(sampler_add_bias(&sampler, id, v[7], &error), error);
    for (int i = 0; i < 3; i++) sampler_accept(&sampler, i ? 2 : 1);
    for (int i = 0; i < DRAWS; i++) {
        Random before = sampler.random;
        int32_t quick = sampler_from_candidates(&sampler, candidates, CANDIDATES, banned);
        sampler.random = before;
        int32_t token = sampler_from_logits(&sampler, logits, divisor ? mask : NULL);
        REQUIRE(token >= 0 && (quick == token || quick == SAMPLE_UNDECIDED));
        counts[token]++;
        settled += quick == token;
    }
    for (uint32_t i = 0; i < vocabulary; i++) printf("%u ", counts[i]);
    printf("%u\n", settled);
    sampler_close(&sampler);
    return 0;
}
