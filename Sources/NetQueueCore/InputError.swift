/// Input that cannot be used. The message names it and says why, and holds no secret.
package struct InputError: Error, Equatable, CustomStringConvertible {
    package let description: String

    package init(_ description: String) { self.description = description }
}
