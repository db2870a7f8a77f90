import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// `PUT /v1/key`, which begins a rotation. It takes the key itself, since the daemon may not read the caller's files.
enum KeyRoute {
    static func respond(to request: APIRequest, components: DaemonComponents) async throws -> RawResponse {
        try request.allow([])
        let body = try await request.body(upTo: KeyText.readLimit)
        // The error is fixed text, since the decoder's message could reveal the key.
        guard let given = try? WireCoding.decode(KeyBody.self, from: body), given.key.utf8.count != 32 else {
            throw InputError("the body must be JSON with the string key: 32 random bytes, as hexadecimal or base64")
        }
        let new = try KeyText.parse(Data(given.key.utf8), named: "key")
        guard let key = components.key, !components.queue.traits.isTransient else {
            throw QueueError.conflict("the transient backend stores nothing, so it has no key to rotate")
        }
        try await key.rotate(to: new)
        return try .json(KeyRotationView(keyFile: key.file.path))
    }
}
