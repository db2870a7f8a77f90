import NetQueueSystem

/// Marks a learned credential as one that a gateway keeps under `identity_from`, and says whose it is. No caller can
/// reach such a credential by giving its name.
package struct CallerBinding: Equatable, Sendable {
    package var upstream: String
    /// The hash of the name that the credential has joined. Nil while its login is an identity of its own.
    package var person: Digest?
    /// The hashes of the logins that the server has accepted for that name, the one in use last. Only one of a person's
    /// credentials has any; the others hold jobs from before their login joined.
    package var logins: [Digest]

    package init(upstream: String, person: Digest? = nil, logins: [Digest] = []) {
        self.upstream = upstream
        self.person = person
        self.logins = logins
    }

    init(from reader: inout RecordReader) throws {
        upstream = try reader.string()
        person = try reader.bool() ? try reader.digest() : nil
        logins = try reader.list { try $0.digest() }
    }

    func write(to writer: inout RecordWriter) {
        writer.write(upstream)
        writer.write(person != nil)
        if let person { writer.write(person) }
        writer.write(logins) { $0.write($1) }
    }
}
