/// The key to which the daemon is to change.
package struct KeyBody: Codable, Sendable {
    /// Hexadecimal or base64.
    package var key: String

    package init(key: String) { self.key = key }
}

/// A rotation that waits for the daemon to start with its new key.
package struct KeyRotationView: Codable, Sendable {
    /// The file from which the daemon read its key.
    package var keyFile: String

    package init(keyFile: String) { self.keyFile = keyFile }

    /// Where an operator must put the new key. The file that systemd gives a service is a copy, made at each start.
    package var place: String {
        keyFile.contains("/credentials/netqueued.service/") ? "the service's credential netqueue.key" : keyFile
    }
}
