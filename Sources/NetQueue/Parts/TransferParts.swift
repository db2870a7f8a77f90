/// How long a request may wait. The defaults are 60 seconds without progress, and 10 to connect.
public struct Timeout: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Limits the time without a byte moving. Connecting gets no longer than that, unless `connect` says so.
    public init(_ idle: Duration, connect: Duration? = nil) {
        parts = .change { settings in
            guard min(idle, connect ?? idle) > .zero else { throw InputError("a timeout must be longer than zero") }
            settings.transfer.timeout = min(idle, .longest)
            settings.transfer.connectTimeout = min(connect ?? min(idle, TransferOptions().connectTimeout), .longest)
        }
    }
}

/// Changes how requests are carried: the proxy, the trusted authorities, a client certificate.
///
///     Transfer { $0.caFile = "/etc/shop/ca.pem" }
public struct Transfer: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Edits the options.
    public init(_ edit: @escaping @Sendable (inout TransferOptions) -> Void) { parts = .change { edit(&$0.transfer) } }
}

/// Whether redirects are followed, as they are by default, up to 10 in a row.
public struct FollowRedirects: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// With false, a redirect is the response. Name its status in ``Expect`` to read it.
    public init(_ follows: Bool) { parts = .change { $0.pipeline.followsRedirects = follows } }
}

/// The most that a response's body may take in memory, after decompression. The default is 64 MiB.
public struct ResponseLimit: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Sets the limit. Downloads have none.
    public init(bytes: Int) { parts = .change { $0.pipeline.bodyLimit = max(bytes, 0) } }
}
