import FoundationEssentials
import NetQueueCore
import Synchronization

/// Sends ``Authenticator``'s requests with an ``AWSSignature``, and reads the refusals that concern the signature.
///
/// A signature holds the time, and a server refuses one that is more than a few minutes off. So the signer remembers
/// how far each such server's clock is from this machine's, and signs with the server's time.
final class AWSSigner: Sendable {
    /// Some services allow five minutes, and S3 fifteen.
    private static let toleratedSkew: TimeInterval = 240
    private static let maxServers = 1024
    /// The errors that only another key can cure. `SignatureDoesNotMatch` is not one, since a single request that a
    /// proxy has altered gets it too, and that request would then hold up all the others.
    private static let loginErrors = [
        "ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId",
        "InvalidAccessKeyId", "InvalidClientTokenId", "UnrecognizedClientException",
    ]

    /// The seconds that each server's clock is ahead. Only servers that have refused a signature are listed.
    private let offsets = Mutex<[Origin: TimeInterval]>([:])

    /// Signs and sends, and does so once more if the clock was wrong. Sets `needsLogin` if the key is no longer valid.
    func send(_ request: RawRequest, with key: AWSKey, time: any TimeSource, next: any Transport) async throws
        -> RawResponse
    {
        if request.transfer.connectsOnly { return try await next.send(request) }
        let origin = request.url.origin
        var mayResend = request.body.isReplayable
        while true {
            let offset = offsets.withLock { $0[origin] } ?? 0
            var signed = request
            try await AWSSignature.sign(&signed, with: key, at: time.now + offset)
            var response = try await next.send(signed)
            guard [400, 401, 403].contains(response.status) else { return response }

            let serverOffset = response.headers[.date].flatMap(HTTPDate.parse)?.timeIntervalSince(time.now)
            let code = await response.readAWSError(for: request)?.code ?? ""
            // The answer to a HEAD has no code, and other services' codes for a wrong time have other causes too.
            if let serverOffset, code == "RequestTimeTooSkewed" || abs(serverOffset - offset) > Self.toleratedSkew {
                record(serverOffset, for: origin)
                if exchange(&mayResend, with: false) { continue }
            }
            response.needsLogin = response.rule == nil && Self.loginErrors.contains(code)
            return response
        }
    }

    private func record(_ offset: TimeInterval, for origin: Origin) {
        offsets.withLock { offsets in
            if offsets.count >= Self.maxServers { offsets.removeAll() }
            offsets[origin] = offset
        }
    }
}
