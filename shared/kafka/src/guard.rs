//! Makes a client refuse loopback and link-local addresses each time it connects.
//!
//! A check of the bootstrap servers would not do: a name can come to resolve to another address, and a broker names
//! further ones. librdkafka has a callback for this, and `rdkafka` no safe way to set it.

#![expect(unsafe_code, reason = "the only way to librdkafka's connect callback")]

use std::{
    ffi::{CString, c_char, c_int, c_void},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use rdkafka::{
    ClientContext,
    admin::AdminClient,
    bindings::{rd_kafka_brokers_add, rd_kafka_conf, rd_kafka_conf_set_connect_cb},
    client::Client,
    consumer::{BaseConsumer, Consumer, ConsumerContext, StreamConsumer},
    producer::{BaseProducer, FutureProducer, Producer, ProducerContext, ThreadedProducer},
};
use shared::tenancy::Network;

/// How librdkafka words the error that [`connect`] gives for a local address.
pub(crate) const REFUSAL: &str = "Permission denied";

/// A consumer, producer or admin client.
pub trait AnyClient {
    /// Its `rdkafka` context.
    type Context: ClientContext;

    /// The underlying `rdkafka` client.
    fn common(&self) -> &Client<Self::Context>;
}

macro_rules! any_client {
    ($($client:ident<$bound:ident> has $context:ty: $get:ident;)*) => {$(
        impl<C: $bound + 'static> AnyClient for $client<C> {
            type Context = $context;

            fn common(&self) -> &Client<$context> {
                self.$get()
            }
        }
    )*};
}

any_client! {
    AdminClient<ClientContext> has C: inner;
    BaseConsumer<ConsumerContext> has C: client;
    StreamConsumer<ConsumerContext> has C: client;
    BaseProducer<ProducerContext> has C: client;
    ThreadedProducer<ProducerContext> has C: client;
    FutureProducer<ClientContext> has rdkafka::producer::future_producer::FutureProducerContext<C>: client;
}

/// Installs the connect callback on a new `client` that has no bootstrap servers yet, and only then adds `servers`.
pub(crate) fn start(client: &impl AnyClient, servers: &str) -> Result<(), String> {
    let (servers, client) = (CString::new(servers).map_err(|error| error.to_string())?, client.common().native_ptr());
    // SAFETY: `client` is alive, and owns its configuration. Only a broker's thread reads the callback, and there is
    // none to connect before the servers are added. librdkafka copies their text.
    unsafe {
        rd_kafka_conf_set_connect_cb(rd_kafka_conf(client).cast_mut(), Some(connect));
        rd_kafka_brokers_add(client, servers.as_ptr());
    }
    Ok(())
}

/// Starts to connect the non-blocking `socket`. Returns zero, or the number of an error.
unsafe extern "C" fn connect(
    socket: c_int,
    address: *const libc::sockaddr,
    length: c_int,
    _broker: *const c_char,
    _context: *mut c_void,
) -> c_int {
    // SAFETY: librdkafka passes an address that it has resolved, whose layout is that of its family.
    let ip = unsafe {
        match c_int::from((*address).sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                IpAddr::from(Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr)))
            }
            libc::AF_INET6 => {
                Ipv6Addr::from(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr).into()
            }
            _ => return libc::EAFNOSUPPORT,
        }
    };
    if Network::NOT_LOCAL.check(ip).is_err() {
        return libc::EACCES;
    }
    // SAFETY: these are the arguments that librdkafka would have passed itself.
    if unsafe { libc::connect(socket, address, length.cast_unsigned()) } == 0 {
        return 0;
    }
    io::Error::last_os_error().raw_os_error().filter(|error| *error != libc::EINPROGRESS).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, net::TcpListener};

    use super::*;
    use crate::{Connection, Context, control};

    #[test]
    fn a_name_that_resolves_to_the_loopback_interface_is_never_connected_to() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = format!("localhost:{}", listener.local_addr().unwrap().port());
        let connection = Connection { network: Network::NOT_LOCAL, ..Connection::mounted(&server, None).unwrap() };
        let consumer = control::client::<BaseConsumer<Context>>(&connection, &[]).unwrap();
        let refusal = control::metadata(&consumer, "t").err().unwrap();
        assert!(refusal.contains("allowLocalDestinations"), "{refusal}");
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
