"""The tunable limits of the view checks. A logarithm is a natural one, and a cosine compares two structures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Every limit, in the order in which a frame meets them."""

    # Time
    shortest_step_s: float = 0.01  # Each frame adds this much to the time watched, even in a burst.
    longest_step_s: float = 3 * 3600  # One gap between frames adds no more than this.

    # Whether a source has a fixed view
    same_view_lead: float = 0.2  # One view's cosine is this much higher in place than shifted; two X-rays' is not.
    shaken_view_lead: float = 0.28  # Or this much higher within the longest reach than beyond it.
    fixed_share: float = 0.6  # A view is fixed if this share of the source's frames show it.
    trial_matches: int = 3  # A trial needs this many frames of one view to pass.
    trial_misses: int = 6  # It fails after this many frames with no match.
    trial_frames: int = 24  # It fails after this many frames in all.
    trial_keys: int = 8  # It keeps this many key frames.
    max_trials: int = 4  # A moving source gets this many trials, since an installer may have held the camera.
    retrial_frames: int = 25  # The pause before a trial is this many frames, doubled for each failed one.
    retrial_s: float = 25  # The pause also lasts this long, doubled likewise.

    # Learning
    learning_frames: int = 40  # A view is learned from this many frames at least.
    learning_s: float = 30  # They must span this long.
    rough_frames: int = 10  # After this many, a covered lens is known.
    restart_frames: int = 7  # This many frames of another view in a row start the learning afresh.
    usual_count: int = 64  # This many of each measure's latest values count as usual.
    usual_interval_s: float = 1  # They are noted this far apart, so that they span more than a moment.

    # Key frames
    max_keys: int = 24  # A view trusts this many keys, of 4 KB each. Half of them may be anchors.
    first_anchors: int = 4  # This many become anchors whatever their light.
    anchor_life_s: float = 14 * 86_400  # An older anchor may be replaced.
    renewal_wear_share: float = 0.5  # Its successor's wear must be below this share of every limit.
    max_waiting: int = 4  # This many candidates may be in quarantine.
    quarantine_frames: int = 8  # A candidate waits this many frames to be trusted.
    drift_share: float = 0.4  # A frame whose wear is above this share of a limit is trusted at once.
    follow_interval_s: float = 10  # Such keys are this far apart, and so are those of an incident's scene.
    doubt_share: float = 0.7  # While wear is above this share of a limit, it waits longer.
    doubtful_frames: int = 32  # Up to this many frames.
    candidate_interval_s: float = 1  # Candidates are this far apart at least.
    same_structure: float = 0.85  # A frame is worth keeping if its cosine with every key is lower.
    same_exposure: float = 0.08  # It also is if its log brightness is further than this from every key's.

    # Measuring a picture
    nearest_keys: int = 6  # A picture is measured against this many of the keys most like it.
    anchor_interval_s: float = 10  # The anchors show slow changes, so they are compared with only this often.
    familiar_structure: float = 0.5  # They also are while the picture's cosine with every key is lower, or in doubt.
    other_light: float = 0.5  # None of them is lit this much less alike than the first.
    dim_light: float = 0.4  # So far below the brightest key, in log brightness, the light explains a strange picture.
    dim_level: float = 4.55  # The checks allow for dim light only below this log brightness, a grey level of 79.
    same_light: float = 0.25  # Pictures within this difference of log brightness are lit alike.
    anchor_light: float = 0.15  # An anchor is compared with only within this one.
    black_level: float = 12  # A featureless picture with a lower mean grey level is black.
    clipped_level: float = 230  # A cell with a higher grey level is burnt out.
    noise_contrast: float = 0.3  # A contrast of this many grey levels is only noise.
    flat_contrast: float = 1.0  # A cell with fewer grey levels of contrast is flat.
    textured_contrast: float = 2.0  # A cell with more grey levels of contrast has clear detail.
    strong_contrast: float = 6.0  # A cell with this many grey levels of contrast counts in full towards blur.
    lost_share: float = 0.35  # A cell has lost its detail below this share of its usual contrast.
    kept_share: float = 0.75  # It has kept its detail above this share.
    featureless_share: float = 0.97  # A picture is featureless if more than this share of its cells are flat.
    blind_share: float = 0.7  # Little can be checked by a dim key with more than this share.

    # Frozen
    still_share: float = 0.75  # A frozen picture repeats this share of its tiles; the rest may hold a clock.
    fresh_share: float = 0.25  # A frame that repeats fewer is all new.
    kept_tiles: int = 512  # This many are remembered.
    lively_frames: int = 15  # A codec is not thrifty once this many frames were all new.
    liveliness_fall: float = 0.2  # Any other frame takes this much from that count.
    thrifty_patience: float = 15  # A thrifty one may stand still this many times as long.

    # Nights and other scenes
    dusk_per_s: float = 0.002  # The log brightness may fall this fast, in an hour that was never watched.
    forgotten_darkness: float = 0.15  # An hour's darkest level may rise this much a day.
    shortest_night_s: float = 4.5 * 3600  # A dim spell that ends by itself may be a night if it lasted this long.
    longest_night_s: float = 20 * 3600  # And no longer than this.
    recurrences: int = 3  # A picture is normal once it has come and gone this often.
    unlike_share: float = 0.08  # It may differ in this share of its cells.
    overstay: float = 3  # It may stay this many times its usual time, and as much longer again after each overstay.
    same_scene: float = 0.3  # A picture in another light shows an accepted scene only above this cosine.
    visible_view: float = 0.6  # A dim picture still shows the view above this cosine.
    spell_keys: int = 8  # An incident's scene is remembered in this many keys.
    kept_spells: int = 4  # The scenes of this many incidents can still be accepted.
    kept_scenes: int = 16  # This many accepted ones are kept, by when they were last seen.
    kept_reasons: int = 200  # Each knows this many of the labels that made it normal.

    # Too dark, too bright or covered
    darker: float = 0.8  # A picture is too dark this far below the darkest key's log brightness.
    darker_and_black: float = 0.15  # A black one needs only this fall in log brightness.
    glare_share: float = 0.4  # It is too bright if this much more of it is white than in any key.
    hidden_share: float = 0.22  # A cover hides more than this share of the picture.
    hidden_landmark_share: float = 0.25  # It also hides more than this share of the lasting outlines.
    blank_share: float = 0.15  # In an unknown view, a cover leaves this much more of the picture flat.
    softness: float = 0.55  # Or it lowers the logarithm of sharpness by this much.
    smeared_share: float = 0.27  # Dirt that smears more than this share of the picture is a cover.
    spot_share: float = 0.17  # So is dirt that hides more than this share.
    smeared_evidence: float = 0.36  # A cell is smeared above this evidence.
    crisp_share: float = 0.11  # A strong blur, unlike a cover, leaves less than this share of the detailed cells.
    same_layout: float = 0.65  # It also keeps the correlation of light and shade above this.
    in_front_share: float = 0.08  # It is a thing in the scene if this share of the picture has new detail.

    # Moved. Pixels are the thumbnail's, of which a side has 56.
    shortest_reach: int = 3  # A camera may shake by this many pixels more than it usually does.
    longest_reach: int = 8  # And by this many in all.
    creep_s: float = 2 * 86_400  # A view may creep a pixel from its anchors in this long.
    longest_creep: int = 5  # And this many pixels in all.
    least_similarity: float = 0.13  # A picture with a lower cosine with every key shows another view.
    least_likeness: float = 0.2  # So does one whose middling part has a lower one, in a good light.
    lasting_share: float = 0.6  # A part counts if the anchors' mean has this share of their outlines.
    least_parts: int = 4  # So many of its 16 parts must count.
    shift_lead: float = 0.03  # A turned camera's cosine is this much higher shifted than in place.
    shift_lead_gain: float = 5  # That check's ratio rises this much for each unit of cosine beyond the lead.
    shifted: float = 0.13  # The shifted cosine must also pass this, or else rise this far above its usual values.
    shifted_from_anchors: float = 0.2  # Against the anchors alone, it must pass this cosine.
    in_place_fall_share: float = 0.3  # Where it has only risen, the cosine in place must fall by this share.

    # Wear. A source's own limit lies between the floor and twice as much.
    blur_floor: float = 0.35  # The logarithm of fine detail may always fall this far.
    haze_floor: float = 0.5  # The logarithm of contrast may always fall this far, over most of the picture.
    noise_floor: float = 0.45  # The logarithm of fine detail may always rise this far, over most of it.
    smear_floor: float = 0.45  # A spot's evidence of a smear, in lost log detail, may always be this high.
    smear_margin: float = 0.11  # It may also be this far above its usual values.
    lasting_smear: float = 0.85  # After a faulty frame, this share of the limit will do.
    surroundings_weight: float = 0.75  # Detail that its surroundings have lost too takes from it.
    patch_weight: float = 3  # A soft patch of light or shade adds to it.
    strong_patch: float = 0.15  # Up to this difference of log brightness.
    new_detail_weight: float = 2  # Detail that no key has takes from it.
    outline_weight: float = 3  # So do sharp outlines of what has changed.
    detail_left_weight: float = 0.2  # So does the log detail that is left.
    visible_hole: float = 0.25  # It counts in full where the log detail is this much below that of its surroundings.
    visible_blot: float = 0.05  # Or where the log brightness differs from theirs this much, both across and down.
    leniency: float = 1.5  # The limit of blur is this many times wider against the anchors, and in a dim or new light.
    wide_leniency: float = 1.85  # The others are this many times wider.
    usual_high_quantile: float = 0.9  # Wear and the shifted cosine are judged from this quantile of their usual values.

    # Notes
    cosine_quantile: float = 0.1  # A note is judged from this quantile of the notes' cosines with pictures.
    cosine_margin: float = 0.04  # It is wrong if its cosine is this much lower.
    unrelated_cosine: float = 0.03  # A higher cosine than this is never wrong.

    # Margins, which are scaled to read like the model's own factors
    margin_scale: float = 10  # A check's margin is this much for each multiple of its limit.
    max_ratio: float = 3  # It stops growing at this many multiples.
    cosine_scale: float = 100  # A note's margin is this much for each unit of cosine.


LIMITS = Limits()
