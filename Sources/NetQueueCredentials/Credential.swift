import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// A secret that is added to each request as it goes out, and only for the origins that it is bound to.
///
///     Credential.bearer(token)
///     Credential.token(name: user.id) { try await session.freshToken() }
///
/// Without `origins`, it is bound to its client's base URL. A response cache keeps credentials apart by `name`, so
/// give one that stands for the person if the cache should outlive a change of secret.
public final class Credential: Sendable, CustomStringConvertible, CustomReflectable {
    /// The identity that keys this credential's cached responses. It must be on the request before the cache sees it.
    package let identity: Identity
    package let signsWebhooks: Bool
    private let origins: [Origin]
    private let authenticator: Authenticator

    private init(
        _ secret: Secret, token: String? = nil, name: String?, fingerprint: Data, origins: [Origin],
        storage: any Storage = TransientStorage(), time: (any TimeSource)? = nil, tokenTransfer: TransferOptions? = nil,
        refresh: TokenRefresher.Refresh? = nil
    ) {
        let digest = Digest(of: fingerprint, key: Data("netqueue credential".utf8)).description
        var record = CredentialRecord(incarnation: digest, origins: origins, secret: secret)
        // The revision is derived from the secret, so that processes which share the storage agree on it.
        record.revision = digest
        record.token = token.map { AccessToken(value: $0) } ?? record.token
        identity = Identity(name: name ?? "\(secret.kind.rawValue):\(digest)")
        signsWebhooks = secret.kind == .webhookSecret
        self.origins = origins
        let handle = CredentialHandle(
            title: name.map { "the credential \($0.quoted)" } ?? "the \(secret.kind.rawValue) credential",
            key: "token/" + digest, storage: storage, leases: storage, time: time ?? InheritedClock(), initial: record,
            tokenTransfer: { _, _, original in tokenTransfer ?? original })
        authenticator = Authenticator(
            handle: handle, refresher: TokenRefresher(), awsSigner: AWSSigner(), refreshAppToken: refresh)
    }

    /// `Authorization: Bearer`, with a token that never changes.
    public static func bearer(_ token: String, name: String? = nil, origins: [Origin] = []) -> Credential {
        Credential(.bearer(token), name: name, fingerprint: Data(token.utf8), origins: origins)
    }

    /// `Authorization: Basic` (RFC 7617).
    public static func basic(user: String, password: String, name: String? = nil, origins: [Origin] = []) -> Credential
    {
        // The user cannot be the name: some APIs put their key there, and others have one user for all customers.
        let pair = user + ":" + password
        return Credential(.basic(pair), name: name, fingerprint: Data(pair.utf8), origins: origins)
    }

    /// A header of any name, such as an API key.
    public static func header(
        _ header: Header.Name, _ value: String, name: String? = nil, origins: [Origin] = []
    ) -> Credential {
        Credential(
            .headers([header: value], kind: .header), name: name, fingerprint: Data(value.utf8), origins: origins)
    }

    /// A bearer token that `refresh` supplies when there is none, or after a 401: once, however many requests wait.
    ///
    /// If `refresh` throws because a server is out of reach, busy or failing, the requests fail as offline. Any other
    /// error means that a login is needed. Requests that it makes itself go without this credential.
    public static func token(
        _ token: String? = nil, name: String? = nil, origins: [Origin] = [],
        refresh: @escaping @Sendable () async throws -> String
    ) -> Credential {
        let fingerprint = token.map { Data($0.utf8) } ?? SecureRandom.bytes(16)
        return Credential(.appToken, token: token, name: name, fingerprint: fingerprint, origins: origins) { record in
            do {
                let refreshing = Authenticator.refreshing.union([record.incarnation])
                let value = try await Authenticator.$refreshing.withValue(refreshing, operation: refresh)
                return .granted(AccessToken(value: value), refreshToken: nil)
            } catch let error as RequestError
                where error.isOutOfReach || RefreshResult.isTemporaryFailure(status: error.response?.status ?? 0)
            {
                let retryAfter = error.response.flatMap { RetryPolicy.retryAfter(in: $0.headers, now: Date()) }
                let wasReached = error.response != nil || error.mayHaveBeenSent
                return .unavailable(.init(cause: error.description, wasReached: wasReached, retryAfter: retryAfter))
            } catch {
                return .refused("\(error)".printable)
            }
        }
    }

    /// OAuth 2 access tokens, which are fetched and renewed as needed.
    ///
    /// Tokens are kept in `storage`, which processes can share. A rotated refresh token is found there again as long
    /// as the app starts from the same `grant`. Token requests go with the client's timeouts, proxy and TLS settings,
    /// unless the token endpoint needs a `transfer` of its own.
    public static func oauth2(
        _ grant: OAuth2, storage: any Storage = TransientStorage(), name: String? = nil, origins: [Origin] = [],
        time: (any TimeSource)? = nil, transfer: TransferOptions?
    ) -> Credential {
        var writer = RecordWriter(version: 1)
        writer.write(Secret.oauth2(grant))
        return Credential(
            .oauth2(grant), name: name, fingerprint: writer.data, origins: origins, storage: storage, time: time,
            tokenTransfer: transfer)
    }

    /// OAuth 2 access tokens, whose token requests use the client's timeouts, proxy and TLS settings.
    public static func oauth2(
        _ grant: OAuth2, storage: any Storage = TransientStorage(), name: String? = nil, origins: [Origin] = [],
        time: (any TimeSource)? = nil
    ) -> Credential {
        oauth2(grant, storage: storage, name: name, origins: origins, time: time, transfer: nil)
    }

    /// Signs each attempt as Standard Webhooks prescribes. The secret is `whsec_` and base64. Several, one a line,
    /// give a signature each.
    public static func webhook(secret: String, origins: [Origin] = [], time: (any TimeSource)? = nil) throws
        -> Credential
    {
        let keys = try WebhookSignature.keys(in: Secret.lines(in: Data(secret.utf8)))
        return Credential(
            .webhook(keys: keys), name: nil, fingerprint: Data(keys.joined()), origins: origins, time: time)
    }

    /// Signs each attempt with AWS Signature Version 4, for S3 or another service.
    ///
    /// If the server finds this machine's clock wrong, the request is signed again with the server's time. A
    /// `sessionToken` that has expired means that a login is needed.
    public static func awsSigV4(
        accessKeyID: String, secretAccessKey: String, region: String, service: String, sessionToken: String? = nil,
        name: String? = nil, origins: [Origin] = [], time: (any TimeSource)? = nil
    ) throws -> Credential {
        let key = AWSKey(
            accessKeyID: accessKeyID, secretAccessKey: secretAccessKey, region: region, service: service,
            sessionToken: sessionToken)
        try key.validate()
        var writer = RecordWriter(version: 1)
        writer.write(Secret.aws(key))
        return Credential(.aws(key), name: name, fingerprint: writer.data, origins: origins, time: time)
    }

    /// Which credential this is, without its secret.
    public var description: String { authenticator.handle.title }
    /// Shows no secret.
    public var customMirror: Mirror { Mirror(self, children: []) }

    package var time: any TimeSource { authenticator.handle.time }

    /// The step for an executor's `auth` slot. Unless the credential has origins, it is bound to `defaultOrigin`.
    package func step(defaultOrigin: Origin?) -> any Middleware {
        var authenticator = authenticator
        authenticator.boundOrigins = origins.isEmpty ? defaultOrigin.map { [$0] } ?? [] : origins
        return authenticator
    }
}
