import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The symmetric signatures of Standard Webhooks (standardwebhooks.com).
enum WebhookSignature {
    private static let prefix = "whsec_"
    /// Each key costs a pass over the body, and room in a header.
    private static let maxKeys = 16

    /// Reads one secret from each line.
    static func keys(in lines: [String]) throws(InputError) -> [Data] {
        guard lines.count <= maxKeys else {
            throw InputError("there are \(lines.count) webhook secrets, over the limit of \(maxKeys)")
        }
        return try lines.enumerated().map { index, line throws(InputError) in
            guard let key = key(from: line.trimmed) else {
                let which = lines.count > 1 ? ", and secret \(index + 1) of \(lines.count) is not" : ""
                throw InputError("a webhook secret must be \(prefix) followed by base64" + which)
            }
            return key
        }
    }

    private static func key(from secret: String) -> Data? {
        let digits = secret.utf8.dropFirst(prefix.utf8.count)
        guard secret.hasPrefix(prefix) else { return nil }
        let padding = repeatElement(UInt8(ascii: "="), count: (4 - digits.count % 4) % 4)
        return Data(base64Encoded: Data(digits) + padding).flatMap { $0.isEmpty ? nil : $0 }
    }

    /// Signs one attempt with each key. `webhook-id` is the idempotency key, so a receiver can deduplicate by either.
    static func sign(_ request: inout RawRequest, keys: [Data], at now: Date) async throws {
        guard request.body.isReplayable else {
            throw RequestError(.invalidRequest, "a body that can be read only once cannot be signed", request: request)
        }
        let id =
            request.headers.first { $0.name == .idempotencyKey }?.valueBytes ?? Data(SecureRandom.bytes(16).hex.utf8)
        let timestamp = String(now.milliseconds / 1000)
        var codes = keys.map { HMAC(key: $0) }
        func add(_ content: Data) async throws {
            codes = try await BlockingExecutor.compute(bytes: content.count) { [codes] in
                var codes = codes
                for index in codes.indices { codes[index].add(content) }
                return codes
            }
        }
        try await add(id + ".\(timestamp).".utf8)
        for try await chunk in request.body { try await add(chunk) }
        request.headers["webhook-id"] = nil
        request.headers.append(Header("webhook-id", bytes: id))
        request.headers["webhook-timestamp"] = timestamp
        let signatures = codes.indices.map { "v1," + codes[$0].finish().base64EncodedString() }
        request.headers["webhook-signature"] = signatures.joined(separator: " ")
    }
}
