/* agent_stand_in.c - prints its arguments and its variables, and ends with 7. */
#include "base/process.h"
#include "base/system.h"

int main(int count, char **args)
{
    process_start();
    for (int i = 1; i < count; i++)
        printf("[%s]\n", args[i]);
    for (char *const *entry = environment_entries(); *entry; entry++)
        printf("\n%s", *entry);
    return 7;
}
