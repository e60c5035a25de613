//! Reading an operation's body, and choosing among the ways to send it.

use indexmap::IndexMap;

use super::form::{Encoding, Fields};
use super::{Body, Format, file_label};
use crate::document::{Document, Node, Version};
use crate::error::Unusable;
use crate::media::{self, FORM, JSON, Kind, MAX_OFFERS, MULTIPART};
use crate::parameter::{Declared, Location};
use crate::schema::{Argument, Library, Role, Schema, Shape};
use crate::security::Reserved;
use crate::style::Style;

/// What the body of one operation is read against.
pub(crate) struct BodyReader<'r, 'd> {
    pub(crate) document: &'d Document<'d>,
    pub(crate) reserved: &'d Reserved,
    pub(crate) library: &'r mut Library<'d>,
    pub(crate) method: &'r str,
    /// See [`Fields::brackets`].
    pub(crate) brackets: bool,
    /// Gains the fields that restate the credential, even of a form that has no others.
    pub(crate) withheld: &'r mut Vec<(Location, String)>,
}

/// Each media type or range that is taken, and the object that holds its `schema` and `encoding`.
type Offers<'d> = IndexMap<&'d str, Node<'d>>;

impl<'d> BodyReader<'_, 'd> {
    /// The operation's body, if it has one that can hold anything.
    pub(crate) fn read(
        mut self,
        operation: Node<'d>,
        parameters: &[Declared<'d>],
    ) -> Result<Option<Body>, Unusable> {
        let consumes = || media::listed(self.document, operation, "consumes");
        let fields: Vec<_> = parameters.iter().filter(|it| it.place == Location::Form).collect();
        // Swagger makes the body a parameter, or one for each field of a form.
        match parameters.iter().find(|it| it.place == Location::Body) {
            Some(_) if fields.iter().any(|field| field.required()) => {
                Err(Unusable::Malformed("it has both a `body` and `formData`"))
            }
            Some(body) => {
                let offers = consumes().into_iter().map(|offer| (offer, body.object)).collect();
                self.best(body.object, offers)
            }
            None if !fields.is_empty() && operation.find("requestBody").is_none() => {
                self.form_data(&fields, &consumes()).map(Some)
            }
            None => {
                let body = self.document.resolve(operation.get("requestBody"))?;
                if !body.is_object() {
                    return Ok(None);
                }
                self.best(body, body.get("content").members().take(MAX_OFFERS).collect())
            }
        }
    }

    fn best(&mut self, body: Node<'d>, offers: Offers<'d>) -> Result<Option<Body>, Unusable> {
        let (offer, without_files) = self.choose(&offers);
        let media = self.document.resolve(offers.get(offer).copied().unwrap_or(body))?;
        let (source, about) = (media.get("schema"), body.get("description").text());
        let shape = Shape::of(self.document, source);
        let kind = match Kind::of(offer) {
            Kind::Json if media::is_concrete(offer) => Kind::Json,
            _ if shape.is_file() => Kind::Bytes,
            Kind::Form if shape.is_string() => Kind::Text,
            kind => kind,
        };
        let (format, schema) = match kind {
            Kind::Json => (Format::Json, self.library.add(source, Role::Data, body)?),
            Kind::Form | Kind::Multipart => {
                let role = if kind == Kind::Form { Role::Fields } else { Role::Parts };
                let schema = self.library.add(source, role, body)?;
                let Some(fields) = self.fields(media, &shape) else { return Ok(None) };
                match kind {
                    Kind::Form => (Format::Form(fields), schema),
                    _ => (Format::Multipart { fields, without_files }, schema),
                }
            }
            Kind::Text if shape.is_string() => {
                (Format::Text, self.library.add(source, Role::Data, body)?)
            }
            Kind::Text => (Format::Text, Schema::text(media::label(offer), about)),
            Kind::Bytes => {
                let offered = offers.keys().map(|offer| media::essence(offer)).collect();
                (Format::Bytes { offered }, Schema::file(about))
            }
        };
        let media_type = if kind == Kind::Bytes { file_label(offer) } else { media::label(offer) };
        let required = body.get("required").is_set();
        Ok(Some(Body { required, schema, media_type: media_type.to_owned(), format }))
    }

    /// The offer to take, and the JSON that does as well for a call without files.
    fn choose(&self, offers: &Offers<'d>) -> (&'d str, Option<String>) {
        let best = media::preferred(offers.keys().copied()).unwrap_or(JSON);
        let shape = |offer: &str| {
            let media = self.document.resolve(*offers.get(offer)?).ok()?;
            Some(Shape::of(self.document, media.get("schema")))
        };
        if let Some(multipart) = offers.keys().find(|it| Kind::of(it) == Kind::Multipart)
            && let Some(parts) = shape(multipart).filter(Shape::has_file_property)
        {
            let does_as_well = Kind::of(best) == Kind::Json
                && shape(best).is_some_and(|json| json.is_within(&parts));
            return (multipart, does_as_well.then(|| media::label(best).to_owned()));
        }
        (best, None)
    }

    /// How a form's fields are sent; none if there is nothing to put in it.
    fn fields(&mut self, media: Node<'d>, shape: &Shape<'d>) -> Option<Fields> {
        let (withheld, offered): (Vec<_>, Vec<_>) =
            shape.properties().partition(|(name, _)| shape.withholds(name, self.reserved));
        let expects_body = !matches!(self.method, "GET" | "HEAD" | "DELETE");
        let takes_others =
            shape.takes_other_members().unwrap_or(expects_body && withheld.is_empty());
        self.withheld.extend(withheld.iter().map(|(name, _)| (Location::Form, (*name).to_owned())));
        let withheld = withheld.into_iter().map(|(name, _)| name.to_owned()).collect();
        (takes_others || !offered.is_empty()).then(|| Fields {
            withheld,
            brackets: self.brackets,
            ..Fields::read(self.document.version, media)
        })
    }

    /// The form that Swagger's `formData` parameters make.
    fn form_data(
        &mut self,
        declared: &[&Declared<'d>],
        consumes: &[&str],
    ) -> Result<Body, Unusable> {
        let takes = |kind| consumes.iter().any(|offer| Kind::of(offer) == kind);
        let is_multipart = (takes(Kind::Multipart) && !takes(Kind::Form))
            || declared.iter().any(|it| Shape::of(self.document, it.schema()).holds_files());
        let role = if is_multipart { Role::Part } else { Role::Data };
        let schemas = declared.iter().map(|it| self.library.add(it.schema(), role, it.object));
        let schemas = schemas.collect::<Result<Vec<_>, _>>()?;
        let schema = Schema::object(declared.iter().zip(&schemas).map(|(it, schema)| Argument {
            name: &it.name,
            required: it.required(),
            schema,
        }));
        let arrays = declared.iter().filter(|it| it.schema().get("type").text() == "array");
        let encodings = arrays.map(|it| {
            let style = Style::read(Version::Swagger, Location::Query, it.object);
            (it.name.clone(), Encoding::Styled(style))
        });
        let fields = Fields { encodings: encodings.collect(), ..Fields::default() };
        let (media_type, format) = if is_multipart {
            (MULTIPART, Format::Multipart { fields, without_files: None })
        } else {
            (FORM, Format::Form(fields))
        };
        let required = declared.iter().any(|it| it.required());
        Ok(Body { required, schema, media_type: media_type.to_owned(), format })
    }
}
