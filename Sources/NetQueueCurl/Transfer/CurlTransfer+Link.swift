import NetQueueCore
import NetQueueSystem

/// One transfer's dealings with the `NetworkLink`.
struct LinkShare {
    /// The uptime until which the transfer waits for its share of the bandwidth.
    fileprivate var readyAt: Duration?
    fileprivate var hasWakeup = false
    fileprivate var hasReservedHead = false
    fileprivate var responseHeadSize = 0
    /// What is left of the budget's room for the request's body. Nil until that has been set aside.
    fileprivate var setAside: Int?
    /// The bytes of the response that came after the link stopped permitting the transfer.
    fileprivate var overrun = 0
}

// Counts every transfer's bytes against the link's budget, paces them by its bandwidth, and stops a transfer that the
// link no longer permits. Jobs, gateways, fetches, probes and token requests all pass through here.
//
// A transfer is stopped only when it has many bytes left to move. One that merely waits for a short answer gets it,
// since sending the request again would cost more. A large body starts only if the budget has room for all of it.
extension CurlTransfer {
    /// How much of a body may still move once the link no longer permits it.
    private static let maxOverrun = 32 << 10
    /// The same for the response to a write, which the server has acted on and would otherwise get again.
    private static let maxOverrunAfterWrite = 1 << 20
    /// The allowance for a TLS handshake with a usual chain of certificates.
    private static let handshake = (sent: 1000, received: 5000)
    /// TLS adds about 30 bytes to each record, and a server's records may be as small as one packet.
    private static let recordOverhead = 30
    private static let recordSize = 1400

    // MARK: Starting

    /// The error for a request that may not start, or nil if it may.
    func linkRefusal() -> RequestError? {
        guard let link else { return nil }
        let reason: String
        if !link.condition.permits(request.transfer.linkUse) {
            reason = link.condition == .overBudget ? "the metered link's budget is used up" : "the link is metered"
        } else if !setAsideRoom(on: link) {
            reason = "the request does not fit in what is left of the metered link's budget"
        } else {
            return nil
        }
        var refusal = error(.offline, reason, cause: .link)
        if bytesToRepeat > NetworkLink.smallBody || head.isComplete, !request.transfer.keepsPartialBody {
            refusal.budgetWait = link.wait(forRoomFor: onWire(bytesToRepeat))
        }
        return refusal
    }

    /// Returns false if the rest of a large body needs room in the budget, and there is none.
    private func setAsideRoom(on link: NetworkLink) -> Bool {
        guard link.isMetered, linkShare.setAside == nil, request.transfer.linkUse == .withinBudget,
            !request.transfer.keepsPartialBody, !head.isComplete, let unsent = unsentSize,
            unsent > NetworkLink.smallBody
        else { return true }
        guard link.setAside(onWire(unsent)) else { return false }
        linkShare.setAside = onWire(unsent)
        return true
    }

    /// Gives back some of the room that was set aside, or all that is left.
    func giveBackRoom(_ bytes: Int = .max) {
        guard let left = linkShare.setAside, left > 0 else { return }
        link?.giveBack(min(bytes, left))
        linkShare.setAside = left - min(bytes, left)
    }

    /// Whether the request must wait for bandwidth before it connects. If so, it is resumed when it may.
    func waitsForBandwidthToStart() -> Bool {
        guard let link, link.bandwidth != nil else { return false }
        if !exchange(&linkShare.hasReservedHead, with: true) {
            linkShare.readyAt = link.reserve(onWire(headSize + (framing.isStreamed ? 0 : smallBodySize ?? 0)))
        }
        return waitsForBandwidth()
    }

    func countHandshake() {
        guard let link, request.url.origin.isSecure else { return }
        link.count(sent: Self.handshake.sent, received: Self.handshake.received)
        _ = link.reserve(Self.handshake.sent + Self.handshake.received)
    }

    func countStartOfRequest() {
        guard let link, link.isMetered else { return }
        link.count(sent: onWire(headSize + (smallBodySize ?? 0)))
    }

    // MARK: Moving bytes

    /// Whether the transfer must pause for its share of the bandwidth. If so, it is resumed when it has that.
    func waitsForBandwidth() -> Bool {
        guard let link, let readyAt = linkShare.readyAt, readyAt > link.time.uptime else { return false }
        guard !exchange(&linkShare.hasWakeup, with: true) else { return true }
        Task(executorPreference: loop) { [weak self, loop] in
            try await link.time.sleep(until: readyAt)
            loop.execute { [self] in
                self?.linkShare.hasWakeup = false
                self?.resume()
            }
        }
        return true
    }

    /// The most of the body to give libcurl at once: a tenth of a second's worth, so that the pace is even.
    var uploadStep: Int { link?.bandwidth.map { max($0 / 10, 512) } ?? .max }

    /// The error with which to stop an upload, or nil if it may go on.
    func uploadStop() -> RequestError? {
        guard smallBodySize == nil, upload?.isAtEnd != true, unsentSize ?? .max > Self.maxOverrun else { return nil }
        return linkStop()
    }

    /// The error with which to stop a response of which `count` more bytes have come, or nil if it may go on.
    func downloadStop(at count: Int) -> RequestError? {
        guard let stop = linkStop() else { return nil }
        let rest = download.length.map { $0 - download.received } ?? count
        defer { linkShare.overrun += count }
        let limit = request.method.isSafe ? Self.maxOverrun : Self.maxOverrunAfterWrite
        return rest > limit - linkShare.overrun ? stop : nil
    }

    func count(sent: Int) {
        guard let link, sent > 0 else { return }
        if smallBodySize == nil { link.count(sent: onWire(sent)) }
        giveBackRoom(onWire(sent))
        linkShare.readyAt = link.reserve(onWire(sent))
    }

    /// Counts the response's head once it is complete, since its lines share a record.
    func countHead(adding lineSize: Int) {
        linkShare.responseHeadSize += lineSize
        if head.isComplete || head.isTooLarge { count(received: exchange(&linkShare.responseHeadSize, with: 0)) }
    }

    func count(received: Int) {
        guard let link, link.isMetered || link.bandwidth != nil else { return }
        link.count(received: onWire(received))
        linkShare.readyAt = link.reserve(onWire(received))
    }

    // MARK: Sizes

    /// A request that must never go twice is not stopped once it has begun, as it could then only fail.
    private func linkStop() -> RequestError? { request.transfer.usesFreshConnection ? nil : linkRefusal() }

    private var unsentSize: Int? { request.body.length.map { $0 - (upload?.bytesGivenToCurl ?? 0) } }

    /// What the two bodies would take if the request went again. One of unknown length counts as twice what has moved.
    private var bytesToRepeat: Int {
        let sent = request.body.length ?? 2 * (upload?.bytesGivenToCurl ?? 0)
        // A server may announce any length.
        return sent + min(download.length ?? 2 * download.received, 1 << 60)
    }

    private var smallBodySize: Int? { request.body.length.flatMap { $0 <= NetworkLink.smallBody ? $0 : nil } }

    /// The size of the request's head in HTTP/1.1. HTTP/2 compresses it, so there this is a little high.
    private var headSize: Int {
        let fixedText = "  HTTP/1.1\r\nHost: :65535\r\nContent-Length: 1000000\r\n\r\n".utf8.count
        let names = request.method.rawValue.utf8.count + request.url.origin.host.utf8.count
        return request.headers.reduce(fixedText + names + request.url.target.utf8.count) {
            $0 + $1.name.rawValue.utf8.count + $1.valueBytes.count + 4
        }
    }

    private func onWire(_ count: Int) -> Int {
        guard request.url.origin.isSecure else { return count }
        return count + (count / Self.recordSize + 1) * Self.recordOverhead
    }
}
