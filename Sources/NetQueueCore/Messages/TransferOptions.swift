import Synchronization

/// How a transport should carry one request.
public struct TransferOptions: Sendable {
    /// How long DNS, connecting and the TLS handshake may take together.
    public var connectTimeout = Duration.seconds(10)
    /// How long the transfer may go without a byte moving. Time spent waiting for the caller does not count.
    public var timeout = Duration.seconds(60)
    /// The proxy's URL. Nil follows `https_proxy` and its relatives, and an empty string means no proxy.
    public var proxy: String?
    /// A PEM file of the authorities to trust, in place of the system's.
    public var caFile: String?
    /// A PEM file with the client's certificate.
    public var clientCertificate: String?
    /// A PEM file with the client's key, if the certificate's file does not hold it.
    public var clientKey: String?
    /// Called as bytes move. It must return quickly.
    public var onProgress: (@Sendable (TransferProgress) -> Void)?

    /// Refuse to connect to any address that is not on the public internet. A job's `publicOnly` sets it.
    public package(set) var publicOnly = false
    /// Use a connection that has carried nothing before, and never send the request a second time.
    public package(set) var usesFreshConnection = false
    /// Connect and finish the TLS handshake, send nothing, and answer 204. It comes, as a HEAD, before an
    /// at-most-once job or a batch.
    public package(set) var connectsOnly = false
    /// Speak HTTP/1.1 even to a server that offers HTTP/2.
    package var forcesHTTP1 = false
    /// Abort a response whose body averages under 1 KiB/s for a whole `timeout`. For responses that nobody waits for.
    package var cutsSlowResponse = false
    /// Receive in large pieces, which costs less for each byte and more for each request.
    package var expectsLargeResponse = false
    /// If the task is cancelled before the request has gone out, throw a `RequestError` that says so. The queue needs
    /// that, since it must take a `CancellationError` for a send.
    package var reportsUnsentCancellation = false
    /// Whether a caller has since started to read the response, which turns `cutsSlowResponse` off.
    package var isReadByCaller: (@Sendable () -> Bool)?
    /// Lets the caller pause and resume the transfer.
    package var pauseSwitch: PauseSwitch?
    /// On which links it may go, if its transport has a `NetworkLink`.
    package var linkUse = LinkUse.withinBudget
    /// Whether the server keeps the start of a body that breaks off, so that it is worth sending with too little budget.
    package var keepsPartialBody = false

    /// Makes the default options.
    public init() {}
}

/// How far a transfer has come.
public struct TransferProgress: Hashable, Sendable {
    /// Bytes of the request's body sent so far.
    public var sent = 0
    /// The length of the request's body, if known.
    public var totalToSend: Int?
    /// Bytes of the response's body received so far.
    public var received = 0
    /// The length of the response's body, if known.
    public var totalToReceive: Int?

    /// How much of the two bodies has moved, from 0 to 1. Nil while no length is known, or while a body of unknown
    /// length is moving. It can fall back once, when the response's length is added to the request's.
    public var fraction: Double? {
        guard totalToSend != nil || sent == 0, totalToReceive != nil || received == 0 else { return nil }
        let total = Double(totalToSend ?? 0) + Double(totalToReceive ?? 0)
        guard total > 0 else { return totalToReceive == nil ? nil : 1 }
        return min(max((Double(sent) + Double(received)) / total, 0), 1)
    }

    /// Makes the progress of a transfer that has not begun.
    public init() {}
}

/// Pauses every transfer that shares it, for as long as it is on. A `Call` pauses and resumes its requests with one.
package final class PauseSwitch: Sendable {
    private let state = Mutex<(isOn: Bool, paused: [ObjectIdentifier: @Sendable () -> Void])>((false, [:]))

    package init() {}

    package var isOn: Bool { state.withLock { $0.isOn } }

    package func set(on isOn: Bool) {
        let released = state.withLock { state in
            state.isOn = isOn
            return isOn ? [:] : exchange(&state.paused, with: [:])
        }
        for resume in released.values { resume() }
    }

    /// Returns whether the transfer must pause. If so, `resume` is called once, on any thread, when this is turned off.
    package func pauses(_ transfer: ObjectIdentifier, onResume resume: @escaping @Sendable () -> Void) -> Bool {
        state.withLock { state in
            if state.isOn { state.paused[transfer] = resume }
            return state.isOn
        }
    }
}
