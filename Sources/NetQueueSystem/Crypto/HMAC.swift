internal import CSodium
import FoundationEssentials

/// HMAC-SHA-256 (RFC 2104) of data that arrives in pieces.
package struct HMAC: Sendable {
    private var state = crypto_auth_hmacsha256_state()

    package init(key: Data) {
        _ = sodiumIsReady
        crypto_auth_hmacsha256_init(&state, [UInt8](key), key.count)
    }

    package mutating func add(_ data: Data) {
        crypto_auth_hmacsha256_update(&state, [UInt8](data), UInt64(data.count))
    }

    package consuming func finish() -> Data {
        var code = [UInt8](repeating: 0, count: crypto_auth_hmacsha256_bytes())
        crypto_auth_hmacsha256_final(&state, &code)
        return Data(code)
    }
}
