/* machine.c - what Windows says about this computer, and its display driver about a card. */
#include "base/machine.h"

#define COBJMACROS
#include "base/os/windows/win32.h"

#include <initguid.h> /* so that the next header defines its interfaces' names */

#include <dxgi1_4.h>
#include <string.h>

#include "base/system.h"

const char *system_name(void)
{
    return "Windows";
}

void kernel_describe(char *text, size_t size)
{
    LONG(WINAPI * get_version)(OSVERSIONINFOW *) = system_function(L"ntdll.dll", "RtlGetVersion");
    OSVERSIONINFOW v = {.dwOSVersionInfoSize = sizeof v};
    get_version(&v);
    snprintf(text, size, "%lu.%lu.%lu%s, x86_64", v.dwMajorVersion, v.dwMinorVersion,
             v.dwBuildNumber, system_function(L"ntdll.dll", "wine_get_version") ? " (Wine)" : "");
}

size_t processors_granted(void)
{
    return SIZE_MAX;
}

/* ---- Cards. DXGI knows the budgets, but only the kernel's interface knows where a card sits. */

/* Values of KMTQUERYADAPTERINFOTYPE, in the driver kit's d3dkmthk.h. */
enum { ASK_ADDRESS = 6, ASK_WDDM_2_7_CAPS = 70 };
enum { CAP_HARDWARE_SCHEDULING_ON = 2 };

static bool ask_kernel(IDXGIAdapter1 *card, int question, void *answer, UINT bytes)
{
    typedef LONG WINAPI call(void *arguments);
    call *open = system_function(L"gdi32.dll", "D3DKMTOpenAdapterFromLuid"),
         *query = system_function(L"gdi32.dll", "D3DKMTQueryAdapterInfo"),
         *close = system_function(L"gdi32.dll", "D3DKMTCloseAdapter");
    DXGI_ADAPTER_DESC1 about;
    if (!open || !query || !close || FAILED(IDXGIAdapter1_GetDesc1(card, &about)) ||
        about.Flags & DXGI_ADAPTER_FLAG_SOFTWARE)
        return false;
    struct {
        LUID id;
        UINT adapter;
    } opened = {.id = about.AdapterLuid};
    if (open(&opened))
        return false;
    struct {
        UINT adapter;
        int question;
        void *answer;
        UINT bytes;
    } asked = {.adapter = opened.adapter, .question = question, .answer = answer, .bytes = bytes};
    bool ok = !query(&asked);
    close(&opened.adapter);
    return ok;
}

static bool sits_at(IDXGIAdapter1 *card, const char *pci_address)
{
    const char *past_domain = strchr(pci_address, ':');
    UINT place[3]; /* bus, device, function */
    char text[32];
    return past_domain && ask_kernel(card, ASK_ADDRESS, place, sizeof place) &&
           snprintf(text, sizeof text, ":%02x:%02x.%x", place[0], place[1], place[2]) > 0 &&
           text_is_nocase(text, past_domain);
}

/* The caller releases the result, which may be NULL. */
static IDXGIAdapter1 *find_card(const char *pci_address)
{
    typedef HRESULT WINAPI factory_maker(REFIID kind, void **factory);
    factory_maker *make = *pci_address ? system_function(L"dxgi.dll", "CreateDXGIFactory1") : NULL;
    IDXGIFactory1 *factory;
    IDXGIAdapter1 *card = NULL;
    if (!make || FAILED(make(&IID_IDXGIFactory1, (void **)&factory)))
        return NULL;
    for (UINT i = 0; SUCCEEDED(IDXGIFactory1_EnumAdapters1(factory, i, &card)); i++) {
        if (sits_at(card, pci_address))
            break;
        IDXGIAdapter1_Release(card);
        card = NULL;
    }
    IDXGIFactory1_Release(factory);
    return card;
}

bool card_drives_screen(const char *pci_address)
{
    IDXGIAdapter1 *card = find_card(pci_address);
    IDXGIOutput *screen;
    if (!card)
        return false;
    bool drives = SUCCEEDED(IDXGIAdapter1_EnumOutputs(card, 0, &screen));
    if (drives)
        IDXGIOutput_Release(screen);
    IDXGIAdapter1_Release(card);
    return drives;
}

static void ask_for_budgets(IDXGIAdapter1 *card, card_allowance *allowed)
{
    IDXGIAdapter3 *newer;
    DXGI_QUERY_VIDEO_MEMORY_INFO vram, ram;
    if (FAILED(IDXGIAdapter1_QueryInterface(card, &IID_IDXGIAdapter3, (void **)&newer)))
        return;
    if (SUCCEEDED(
            IDXGIAdapter3_QueryVideoMemoryInfo(newer, 0, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &vram)))
        allowed->vram_left = vram.Budget - MIN(vram.CurrentUsage, vram.Budget);
    if (SUCCEEDED(IDXGIAdapter3_QueryVideoMemoryInfo(newer, 0, DXGI_MEMORY_SEGMENT_GROUP_NON_LOCAL,
                                                     &ram)) &&
        ram.Budget) /* an integrated card has only the other budget */
        allowed->pinned = ram.Budget;
    IDXGIAdapter3_Release(newer);
}

/* Where DXGI does not tell, its usual budget for pins is assumed. */
card_allowance card_allowance_of(const char *pci_address)
{
    card_allowance allowed = {.vram_left = SIZE_MAX, .pinned = ram_installed() / 2};
    IDXGIAdapter1 *card = find_card(pci_address);
    UINT caps;
    if (!card)
        return allowed;
    ask_for_budgets(card, &allowed);
    if (ask_kernel(card, ASK_WDDM_2_7_CAPS, &caps, sizeof caps))
        allowed.hardware_scheduling = caps & CAP_HARDWARE_SCHEDULING_ON ? "on" : "off";
    IDXGIAdapter1_Release(card);
    return allowed;
}
