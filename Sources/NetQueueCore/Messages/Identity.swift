/// Who a request is made as. It names a secret and never holds one.
package struct Identity: Hashable, Sendable {
    package var name: String
    /// Tells a credential from an earlier one of the same name that was removed. Nil means whichever exists.
    package var incarnation: String?

    package init(name: String, incarnation: String? = nil) {
        self.name = name
        self.incarnation = incarnation
    }
}
