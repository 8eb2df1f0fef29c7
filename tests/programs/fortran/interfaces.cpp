// Compiles only if the Fortran modules fit the C headers. The test writes the files in quotes.
#include "headers.h"
#include <cstddef>
#include <type_traits>

// What gfortran makes of the modules, in C. Two kinds are meant to differ from C's.
namespace fortran {
enum timeout : int {};
enum alloc_policy : long {};
#include "prototypes.inc"
}

using namespace std;

template <class T> constexpr bool is_integer = is_integral_v<T> || is_enum_v<T>;

// Whether Fortran's F is passed and stored like C's C. Fortran has no unsigned integers.
template <class F, class C> constexpr bool fits() {
    if constexpr (is_same_v<F, fortran::timeout>) {
        return is_same_v<C, gaspi_timeout_t>;
    } else if constexpr (is_same_v<F, fortran::alloc_policy>) {
        return is_same_v<C, gaspi_alloc_t>;
    } else if constexpr (is_pointer_v<F> && is_pointer_v<C>) {
        using To = remove_cv_t<remove_pointer_t<C>>;
        if constexpr (is_same_v<F, void *>) {
            return !is_pointer_v<To> && !is_function_v<To>;
        } else if constexpr (is_function_v<remove_pointer_t<F>>) {
            return is_function_v<To>;
        } else {
            return fits<remove_pointer_t<F>, To>();
        }
    } else if constexpr (is_void_v<F> || is_void_v<C>) {
        return is_same_v<F, C>;
    } else {
        return sizeof(F) == sizeof(C) && is_integer<F> == is_integer<C> &&
               is_floating_point_v<F> == is_floating_point_v<C> && is_class_v<F> == is_class_v<C>;
    }
}

template <class RF, class... F, class RC, class... C>
constexpr bool same_call(RF (*)(F...), RC (*)(C...)) {
    return fits<RF, RC>() && (fits<F, C>() && ...);
}

template <class RF, class... F, class RC, class... C>
constexpr bool same_call(RF (*)(F...), RC (*)(C..., ...)) {
    return fits<RF, RC>() && (fits<F, C>() && ...);
}

#define CALL(name) static_assert(same_call(fortran::name, ::name), #name);
#define KIND(name, type) static_assert(fits<type, ::name>(), #name);
#define SIZE(type) static_assert(sizeof(fortran::type) == sizeof(::type), #type);
#define MEMBER(type, in_fortran, in_c)                                                             \
    static_assert(offsetof(fortran::type, in_fortran) == offsetof(::type, in_c) &&                 \
                      fits<decltype(fortran::type().in_fortran), decltype(::type().in_c)>(),       \
                  #in_fortran);
#define CONSTANT(name, value) static_assert(name == decay_t<decltype(name)>(value), #name);

#include "checks.inc"

// The members whose names differ.
SIZE(gaspi_dev_config_t)
MEMBER(gaspi_dev_config_t, network, network_type)
MEMBER(gaspi_dev_config_t, params_ib.netdev_id, params.ib.netdev_id)
MEMBER(gaspi_dev_config_t, params_ib.mtu, params.ib.mtu)
MEMBER(gaspi_dev_config_t, params_ib.port_check, params.ib.port_check)
MEMBER(gaspi_dev_config_t, params_tcp.tcp_port, params.tcp.port)
#if GASPI_MINOR_VERSION >= 6
MEMBER(gaspi_dev_config_t, ofi_use_shm, params.ofi.use_shm)
MEMBER(gaspi_dev_config_t, ofi_provider_info, params.ofi.provider_info)
MEMBER(gaspi_dev_config_t, ofi_progress_auto, params.ofi.progress_auto)
#endif
