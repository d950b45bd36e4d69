/*
 * Keeps the code that a pod seldom or never runs apart from the rest.
 *
 * Linux maps 64 KiB around each page that is touched, so without this nearly all of a program becomes resident.
 * The patterns match mangled names. One that matches too much or nothing costs some memory, and no more.
 */
SECTIONS {
    /* These run, although their names may match below: equal functions are merged under any one of their names. */
    .text.common : {
        *(.text.*drop_in_place* .text.*raw_vec* .text._R*5alloc3vec* .text._R*4core3fmt*)
        *(.text.*Kubeconfig4read* .text.*client..auth..Auth* .text.*tracing*fmt..Debug*)
    }
    .text.cold : {
        /* What only some programs use: certificates, a TLS server, TLS 1.2 and a thread for each core. */
        *(.text.*x509_parser* .text.*asn1_rs* .text.*der_parser* .text.*rcgen* .text.*yasna*)
        *(.text.*rustls6server* .text.*rustls..server*)
        *(.text.*tls12*)
        *(.text.*multi_thread*)
        /* Errors in YAML, backtraces, debug output and help. */
        *(.text.*annotate_snippets*)
        *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide* .text.*backtrace_rs*)
        *(.text.*core..fmt..Debug* .text.*clap_builder6output* .text.*clap_builder5error*)
        /* The sub-commands crds, render and plan. */
        *(.text.*schemars* .text.*preview*)
        /* YAML and kubeconfigs, as a pod has a service account. */
        *(.text.*serde_saphyr* .text.*granit_parser* .text.*encoding_rs* .text.*file_config*)
        *(.text.*jsonpath_rust* .text.*4pest*)
        *(.text.*regex* .text.*aho_corasick*)
        /* HTTP/2, which no client or server of ours negotiates. */
        *(.text.*_ZN2h2* .text.*$h2..* .text.*..h2..* .text.*5proto2h2*)
    }
} INSERT AFTER .text;
