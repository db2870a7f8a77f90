import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The symmetric signatures of Standard Webhooks (standardwebhooks.com).
enum WebhookSignature {
    private static let prefix = "whsec_"

    static func key(from secret: String) throws(InputError) -> Data {
        let secret = secret.trimmed
        let digits = secret.utf8.dropFirst(prefix.utf8.count)
        let padding = repeatElement(UInt8(ascii: "="), count: (4 - digits.count % 4) % 4)
        guard secret.hasPrefix(prefix), let key = Data(base64Encoded: Data(digits) + padding), !key.isEmpty else {
            throw InputError("a webhook secret must be \(prefix) followed by base64")
        }
        return key
    }

    /// Signs one attempt. The id is the idempotency key, so that a receiver knows a repeat by either.
    static func sign(_ request: inout RawRequest, key: Data, at now: Date) async throws {
        guard request.body.isReplayable else {
            throw RequestError(.invalidRequest, "a body that can be read only once cannot be signed", request: request)
        }
        let id = request.headers.first { $0.name == .idempotencyKey }?.valueBytes ?? Data(Entropy.bytes(16).hex.utf8)
        let timestamp = String(now.milliseconds / 1000)
        var code = HMAC(key: key)
        code.add(id + ".\(timestamp).".utf8)
        for try await chunk in request.body { code.add(chunk) }
        request.headers["webhook-id"] = nil
        request.headers.append(Header("webhook-id", bytes: id))
        request.headers["webhook-timestamp"] = timestamp
        request.headers["webhook-signature"] = "v1," + code.finish().base64EncodedString()
    }
}
