/*
 * The library of the other ABI defines this name as thread-local, so linking with it fails. The
 * reference is weak and is never loaded: a correct program needs no definition.
 */
#if defined(__GNUC__) && defined(__ELF__) && !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
__asm__(".weak gaspi_headers_of_@ABI@_need_the_library_of_@ABI@\n"
        ".type gaspi_headers_of_@ABI@_need_the_library_of_@ABI@, %object\n"
        ".pushsection .gaspi_abi, \"\", %progbits\n"
        ".dc.a gaspi_headers_of_@ABI@_need_the_library_of_@ABI@\n"
        ".popsection");
#endif /* GNU C for the host */
