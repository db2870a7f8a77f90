import NetQueueCore

/// An AWS access key, with the region and the service that it signs for.
package struct AWSKey: Equatable, Sendable {
    var accessKeyID: String
    var secretAccessKey: String
    var region: String
    var service: String
    /// Temporary keys have one.
    var sessionToken: String?

    /// Whether the service follows S3's variant of the signature, in which a path is an object's name.
    var isForS3: Bool { service == "s3" || service == "s3express" || service.hasPrefix("s3-") }
}

extension AWSKey {
    private static let members = ["access_key_id", "secret_access_key", "region", "service", "session_token"]

    /// Reads the JSON that `netqueue credential set --aws-sigv4` takes. Errors never quote a value.
    init(json text: String) throws(InputError) {
        let object = try Secret.jsonObject(in: text, called: "an AWS credential")
        if let unknown = object.keys.sorted().first(where: { !Self.members.contains($0) }) {
            // A name that is unlike every member may be a secret that was pasted in the wrong place.
            let plain = unknown.lowercased().filter { $0 != "_" }
            let meant = Self.members.first { plain.spellingDistance(to: $0.filter { $0 != "_" }) <= 3 }
            let hint = meant.map { "no member \(unknown.quoted); did you mean \($0)?" }
            throw InputError(
                "an AWS credential has " + (hint ?? "only the members " + Self.members.joined(separator: ", ")))
        }

        func optional(_ name: String) throws(InputError) -> String? {
            guard let value = object[name], !value.isNull else { return nil }
            guard let text = value.string else { throw InputError("\(name) must be a string") }
            return text.isEmpty ? nil : text
        }
        func required(_ name: String) throws(InputError) -> String {
            guard let text = try optional(name) else { throw InputError("an AWS credential needs \(name)") }
            return text
        }
        try self.init(
            accessKeyID: required("access_key_id"), secretAccessKey: required("secret_access_key"),
            region: required("region"), service: required("service"), sessionToken: optional("session_token"))
        try validate()
    }

    /// Throws unless each value fits the header that it is sent in.
    func validate() throws(InputError) {
        for (name, value) in [("access_key_id", accessKeyID), ("region", region), ("service", service)] {
            guard (1...Limits.name).contains(value.utf8.count),
                value.allBytes({ $0 > 0x20 && $0 < 0x7F && !"/,".utf8.contains($0) })
            else {
                throw InputError("\(name) must be 1 to \(Limits.name) ASCII characters, with no space, comma or slash")
            }
        }
        for (name, value) in [("secret_access_key", secretAccessKey), ("session_token", sessionToken ?? "")] {
            guard value.utf8.count <= Limits.headers else {
                throw InputError("\(name) is over the limit of \(Limits.headers.asByteSize)")
            }
            guard value.allBytes({ $0 >= 0x20 && $0 != 0x7F }) else {
                throw InputError("\(name) has a control character")
            }
        }
    }
}
