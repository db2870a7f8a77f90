import FoundationEssentials
import NetQueueCore

/// What may be known about a named credential. It holds no secret.
package struct CredentialSummary: Equatable, Sendable {
    package let name: String
    package let incarnation: String
    /// Nil if the credential is damaged, and must be set again.
    package let kind: CredentialKind?
    /// Empty if the credential is damaged.
    package let origins: [Origin]
    /// When its secret was last set.
    package var setAt: Date?
    /// The header that a credential of the kind `header` is sent in.
    package var header: Header.Name?

    package var identity: Identity { Identity(name: name, incarnation: incarnation) }
    package var isDamaged: Bool { kind == nil }
}
