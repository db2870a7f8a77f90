import FoundationEssentials
import NetQueueCore

/// The reply to `/v1/link`, and the same part of status.
package struct LinkView: Codable, Sendable {
    package var metered = false
    package var mode: OpenEnum<NetworkLink.Mode>
    /// Why it is metered or not, in words.
    package var reason: String
    /// The bytes that crossed it while it was metered, within the last `periodSeconds`.
    package var used = 0
    package var sent = 0
    package var received = 0
    package var periodSeconds = 0.0
    @Nullable package var budget: Int?
    /// Whether the link is metered and its budget is used up.
    package var overBudget = false
    /// When a budget that is used up has room again.
    @Nullable package var budgetReturnsAt: Date?
    /// Bytes a second.
    @Nullable package var bandwidth: Int?

    package init(mode: NetworkLink.Mode, reason: String) {
        self.mode = OpenEnum(mode)
        self.reason = reason
    }
}

/// The body of `PUT /v1/link`.
package struct LinkChange: Codable, Sendable {
    package var mode: String

    package init(mode: NetworkLink.Mode) { self.mode = mode.rawValue }
}

extension StatusView.Destination {
    /// Whether nothing is being sent there, and the link holds back all that waits.
    package var isHeldBackByLink: Bool { running == 0 && waiting > 0 && waitingForLink == waiting }
}
