/* llama_logits MODEL OUT TOKEN...: llama.cpp's logits, as `weir logits` writes them. The tests compile this
 * against an installed llama.cpp. */
#include <stdio.h>
#include <stdlib.h>

#include <llama.h>

int main(int argc, char **argv) {
    int count = argc - 3;
    if (count < 1) return 2;
    llama_backend_init();
    struct llama_model_params loading = llama_model_default_params();
    loading.n_gpu_layers = 0;
    struct llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model) return 1;

    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = running.n_batch = 512;
    running.n_ubatch = 16; /* more rows would go to BLAS, and so skip its quantised kernels */
    running.n_threads = running.n_threads_batch = 1;
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, running);
    if (!context) return 1;

    struct llama_batch batch = llama_batch_init(count, 0, 1);
    for (int i = 0; i < count; i++) {
        batch.token[i] = (llama_token)strtol(argv[3 + i], NULL, 10);
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = 1;
    }
    batch.n_tokens = count;
    FILE *out = llama_decode(context, batch) == 0 ? fopen(argv[2], "wb") : NULL;
    if (!out) return 1;
    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int i = 0; i < count; i++) fwrite(llama_get_logits_ith(context, i), sizeof(float), vocabulary, out);
    return fclose(out) != 0;
}
