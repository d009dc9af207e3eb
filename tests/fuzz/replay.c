/* Stands in for libFuzzer, whose own definitions win when it is linked: runs a harness on the files
 * that are given, or else on each of its past findings. */
#include <stdio.h>
#include <unistd.h>

#include "fuzz/fuzz.h"

constexpr int MOST_SECONDS = 120; /* some findings were hangs */

__attribute__((weak)) size_t LLVMFuzzerMutate(G_GNUC_UNUSED uint8_t *data, size_t size,
                                              G_GNUC_UNUSED size_t capacity)
{
    return size;
}

static void replay(const char *path)
{
    g_autofree char *bytes = nullptr;
    size_t size = 0;

    if (!g_file_get_contents(path, &bytes, &size, nullptr))
        g_error("cannot read %s", path);
    alarm(MOST_SECONDS);
    LLVMFuzzerTestOneInput((const uint8_t *)bytes, size);
    printf("ok - %s\n", path);
    fflush(stdout);
}

static int replay_findings(void)
{
    g_autofree char *folder =
        g_build_filename(g_getenv("QS_SOURCE"), "tests", "fuzz", "findings", fuzz_name, nullptr);
    g_autoptr(GDir) entries = g_dir_open(folder, 0, nullptr);

    if (!entries) {
        fputs("set QS_SOURCE to the absolute path of the source tree\n", stderr);
        return 1;
    }
    for (const char *name; (name = g_dir_read_name(entries));) {
        g_autofree char *path = g_build_filename(folder, name, nullptr);

        replay(path);
    }
    return 0;
}

__attribute__((weak)) int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        replay(argv[i]);
    return argc > 1 ? 0 : replay_findings();
}
