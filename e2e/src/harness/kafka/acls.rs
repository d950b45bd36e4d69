//! A broker that lets its users do only what they are granted.

use bytes::{Buf, BufMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::Kafka;
use crate::Namespace;

/// Kafka's names, in the order of their codes from 2 on.
const RESOURCES: [&str; 4] = ["Topic", "Group", "Cluster", "TransactionalId"];
const OPERATIONS: [&str; 10] = [
    "All",
    "Read",
    "Write",
    "Create",
    "Delete",
    "Alter",
    "Describe",
    "ClusterAction",
    "DescribeConfigs",
    "AlterConfigs",
];
const CREATE_ACLS: i16 = 30;
const LITERAL: u8 = 3;
const PREFIXED: u8 = 4;
const ALLOW: u8 = 3;

impl Kafka {
    /// Starts a broker on which `users` log in at [`super::Listener::Sasl`], with PLAIN and `<user>-secret`, and may do
    /// nothing yet. The test's own clients may do everything.
    pub async fn start_with_acls(namespace: &Namespace, users: &[&str]) -> Self {
        let passwords = String::from_iter(users.iter().map(|user| format!(r#" user_{user}="{user}-secret""#)));
        let logins = format!("org.apache.kafka.common.security.plain.PlainLoginModule required{passwords};");
        let settings = [
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", "User:ANONYMOUS"),
            ("listener.name.sasl.plain.sasl.jaas.config", &logins),
            ("connections.max.reauth.ms", "0"),
        ];
        Self::start_with(namespace, &settings).await
    }

    /// Allows a user one operation, such as `Read`, on a `Topic`, `Group`, `TransactionalId` or the `Cluster`. A name
    /// that ends in `*` is a prefix.
    pub async fn grant(&self, user: &str, operation: &str, resource: &str, name: &str) {
        let code = |names: &[&str], name| {
            2 + names.iter().position(|it| *it == name).unwrap_or_else(|| panic!("{name} is none of {names:?}")) as u8
        };
        let (name, pattern) = name.strip_suffix('*').map_or((name, LITERAL), |prefix| (prefix, PREFIXED));
        // rdkafka has no call for this, and Kafka's own tool starts a JVM for each grant. So here is version 1 of the
        // request, with a correlation id, a client id and one entry.
        let mut request = Vec::new();
        request.put_i16(CREATE_ACLS);
        request.put_i16(1);
        request.put_i32(0);
        put_string(&mut request, "e2e");
        request.put_i32(1);
        request.put_u8(code(&RESOURCES, resource));
        put_string(&mut request, name);
        request.put_u8(pattern);
        put_string(&mut request, &format!("User:{user}"));
        put_string(&mut request, "*");
        request.extend([code(&OPERATIONS, operation), ALLOW]);

        let answer = self.exchange(&request).await.expect("the broker answers");
        // After the correlation id, the throttle time and the number of results.
        let mut result = &answer[12..];
        assert_eq!(result.get_i16(), 0, "{operation} on {resource} {name}: {}", result.escape_ascii());
    }

    async fn exchange(&self, request: &[u8]) -> std::io::Result<Vec<u8>> {
        let mut broker = TcpStream::connect(self.local).await?;
        broker.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).await?;
        let mut answer = vec![0; broker.read_u32().await? as usize];
        broker.read_exact(&mut answer).await?;
        Ok(answer)
    }
}

fn put_string(request: &mut Vec<u8>, text: &str) {
    request.put_i16(text.len() as i16);
    request.extend(text.as_bytes());
}
