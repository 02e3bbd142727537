#include "base/machine.h"

#include <ctype.h>
#include <glob.h>
#include <hwloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/file.h"

const char *system_name(void)
{
    struct utsname names;
    return !uname(&names) && strcasestr(names.release, "microsoft") ? "WSL" : "Linux";
}

/* WSL hides the connectors, and its card is usually Windows' own. */
bool card_drives_screen(const char *pci_address)
{
    char address[32] = "", pattern[128];
    for (size_t i = 0; pci_address[i] && i + 1 < sizeof address; i++)
        address[i] = (char)tolower(pci_address[i]);
    snprintf(pattern, sizeof pattern, "/sys/bus/pci/devices/%s/drm/card*/card*-*/status", address);
    glob_t connectors = {0};
    bool drives = !strcmp(system_name(), "WSL");
    if (!glob(pattern, 0, NULL, &connectors))
        for (size_t i = 0; !drives && i < connectors.gl_pathc; i++) {
            buffer status = {0};
            drives = file_read_text(connectors.gl_pathv[i], MIB, &status, &(error){0}) &&
                     !strcmp(buffer_slice(&status).data, "connected\n");
            buffer_free(&status);
        }
    globfree(&connectors);
    return drives;
}

static void describe_hardware(machine_facts *facts, hwloc_topology_t machine)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    if (name)
        snprintf(facts->processor, sizeof facts->processor, "%s", name);
    facts->cores = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_CORE);
    facts->threads = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU);
    facts->ram_bytes = hwloc_get_root_obj(machine)->total_memory;
}

machine_facts machine_describe(void)
{
    machine_facts facts = {.processor = "unknown"};
    struct utsname names;
    hwloc_topology_t machine;
    if (!uname(&names))
        snprintf(facts.kernel, sizeof facts.kernel, "%s, %s", names.release, names.machine);
    if (hwloc_topology_init(&machine) == 0) {
        if (hwloc_topology_load(machine) == 0)
            describe_hardware(&facts, machine);
        hwloc_topology_destroy(machine);
    }
    return facts;
}
